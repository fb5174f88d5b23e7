//! The actuators for EC2 and Azure, against stand-ins on loopback.

mod azure;
mod conformance;
mod credentials;
mod ec2;
mod examples;
mod failures;
pub mod fake;
mod life;
mod limits;
mod live;
mod sdks;
mod sweep;

/// Makes two tests of each of these functions, which take the type of a stand-in.
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        mod on_ec2 {
            $(#[tokio::test]
            async fn $name() {
                super::$name::<crate::clouds::fake::Ec2>().await;
            })+
        }
        mod on_azure {
            $(#[tokio::test]
            async fn $name() {
                super::$name::<crate::clouds::fake::Azure>().await;
            })+
        }
    };
}
pub(crate) use on_both;
