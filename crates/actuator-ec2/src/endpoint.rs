use std::str::FromStr;

use machinist_actuator::Error;
use machinist_actuator_cloud::endpoint;
use url::Url;

const PLACEHOLDER: &str = "{region}";

/// The address of one of AWS's services. `{region}` in it stands for an instance's region.
#[derive(Clone, Debug)]
pub struct Endpoint(String);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        endpoint(&text.replace(PLACEHOLDER, "eu-west-1")).map(|_| Self(text.into()))
    }
}

/// Where `service` is for `region`, which a user has written and which must not lead to another host.
pub(crate) fn resolve(setting: Option<&Endpoint>, service: &str, region: &str) -> Result<Url, Error> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9'));
    let is_numbered = region.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u8>().is_ok());
    if !is_numbered || !region.split('-').all(is_word) {
        return Err(Error::Blocked(format!("{region:?} is not the name of a region")));
    }
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    let public = || format!("https://{service}.{region}.{domain}");
    endpoint(&setting.map_or_else(public, |it| it.0.replace(PLACEHOLDER, region))).map_err(Error::Blocked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_picks_a_host_of_the_service_and_no_other() {
        let at = |setting: Option<&str>, region| {
            resolve(setting.map(|it| it.parse().unwrap()).as_ref(), "ec2", region).ok().map(String::from)
        };
        assert_eq!(at(None, "eu-west-1").unwrap(), "https://ec2.eu-west-1.amazonaws.com/");
        assert_eq!(at(None, "cn-north-1").unwrap(), "https://ec2.cn-north-1.amazonaws.com.cn/");
        assert_eq!(
            at(Some("https://{region}.example.com"), "us-east-2").unwrap(),
            "https://us-east-2.example.com/"
        );
        for region in ["", "s3", "example.com/a-1", "a@b-1", "x.s3.eu-west-1"] {
            assert_eq!(at(None, region), None, "{region}");
        }
    }
}
