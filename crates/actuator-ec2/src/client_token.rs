//! The client token of a launch. EC2 binds a token to the parameters of its first request, even if it refuses
//! that request, so each attempt has its own token. Instances keep their token, so the format must not change.

use machinist_actuator::Instance;
use machinist_actuator_cloud::tags::fingerprint;

/// The length of the prefix that all attempts share. With a hyphen and eight digits, a token has the 64
/// characters that EC2 allows.
const SHARED_LENGTH: usize = 55;

pub(crate) fn for_attempt(instance: &Instance, number: u32) -> String {
    let fingerprint = fingerprint(instance);
    if number == 0 { fingerprint } else { format!("{fingerprint:.SHARED_LENGTH$}-{number:08x}") }
}

/// Whether any attempt for `instance` has this token. The stored attempt does not decide that, because it may
/// come from an old backup, and a stray has none.
pub(crate) fn is_for(instance: &Instance, token: &str) -> bool {
    token.get(..SHARED_LENGTH) == fingerprint(instance).get(..SHARED_LENGTH)
}

#[cfg(test)]
mod tests {
    use machinist_actuator::Token;
    use machinist_api::Name;

    use super::*;

    #[test]
    fn each_attempt_has_its_own_token_and_all_belong_to_one_object() {
        let [ours, other] =
            [(); 2].map(|()| Instance::new(Name::new("a", "m"), Token::random(), String::new()));
        let tokens = [0, 1, 2, u32::MAX].map(|number| for_attempt(&ours, number));
        assert_eq!(tokens[0], fingerprint(&ours));
        assert_eq!(std::collections::HashSet::from(tokens.clone()).len(), 4);
        assert!(tokens.iter().all(|it| it.len() == 64 && is_for(&ours, it) && !is_for(&other, it)));
        assert!(!is_for(&ours, "") && !is_for(&ours, &"é".repeat(32)));
    }
}
