//! The actuators for EC2 and Azure, against stand-ins on loopback.

mod azure;
mod conformance;
mod credentials;
mod ec2;
mod examples;
mod failures;
mod life;
mod limits;
mod live;
mod sdks;
pub mod stand;
mod sweep;

/// Makes two tests of each of these functions, which take the type of a stand-in.
macro_rules! on_both {
    ($($name:ident),+ $(,)?) => {
        mod on_ec2 {
            $(#[tokio::test]
            async fn $name() {
                super::$name::<crate::clouds::stand::Ec2>().await;
            })+
        }
        mod on_azure {
            $(#[tokio::test]
            async fn $name() {
                super::$name::<crate::clouds::stand::Azure>().await;
            })+
        }
    };
}
pub(crate) use on_both;
