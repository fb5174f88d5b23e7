use std::str::FromStr;

use machinist_actuator::Error;
use machinist_actuator_cloud::parse_endpoint;
use url::Url;

const PLACEHOLDER: &str = "{region}";

/// The URL of an AWS service. `{region}` in the URL is replaced with an instance's region.
#[derive(Clone, Debug)]
pub struct Endpoint(String);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_endpoint(&text.replace(PLACEHOLDER, "eu-west-1")).map(|_| Self(text.into()))
    }
}

/// Returns the URL of `service` in `region`. The region is user input, so it is validated to prevent requests
/// to another host.
pub(crate) fn resolve(custom: Option<&Endpoint>, service: &str, region: &str) -> Result<Url, Error> {
    let is_alphanumeric =
        |part: &str| !part.is_empty() && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9'));
    let is_numbered = region.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u8>().is_ok());
    if !is_numbered || !region.split('-').all(is_alphanumeric) {
        return Err(Error::Blocked(format!("{region:?} is not a valid AWS region name")));
    }
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    let public = || format!("https://{service}.{region}.{domain}");
    parse_endpoint(&custom.map_or_else(public, |it| it.0.replace(PLACEHOLDER, region)))
        .map_err(Error::Blocked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_resolves_only_to_a_host_of_the_service() {
        let at = |custom: Option<&str>, region| {
            resolve(custom.map(|it| it.parse().unwrap()).as_ref(), "ec2", region).ok().map(String::from)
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
