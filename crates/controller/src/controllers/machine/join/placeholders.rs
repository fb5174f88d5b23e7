//! Replaces `{{ join.NAME }}` placeholders. Other braces are not changed, because cloud-init's own templates
//! use them.

const PREFIX: &str = "join.";

/// The values of the placeholders. None contains a space, a quote, or any other character that could end a
/// shell word or a string.
pub(super) struct Values {
    pub endpoint: String,
    pub ca_hashes: Vec<String>,
    pub token: String,
    pub machine_name: String,
}

impl Values {
    pub(super) fn fill_data_template(&self, template: &str) -> Result<String, String> {
        let ca_hash = self.ca_hashes.first().map_or("", String::as_str);
        let known = [
            ("endpoint", &*self.endpoint),
            ("caHash", ca_hash),
            ("token", &self.token),
            ("machineName", &self.machine_name),
        ];
        let data = fill("dataTemplate", template, &known)?;
        if data.contains(&self.token) {
            Ok(data)
        } else {
            Err("dataTemplate has no {{ join.token }}; if the data needs no token, use the Machine's \
                 dataSecretName"
                .into())
        }
    }

    pub(super) fn fill_node_name(&self, template: &str) -> Result<String, String> {
        fill("nodeName", template, &[("machineName", &self.machine_name)])
    }
}

fn fill(field: &str, template: &str, known: &[(&str, &str)]) -> Result<String, String> {
    let mut pieces = template.split("{{");
    let mut filled = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let Some(placeholder) = piece.trim_start().strip_prefix(PREFIX) else {
            filled.extend(["{{", piece]);
            continue;
        };
        let (name, rest) =
            placeholder.split_once("}}").ok_or(format!("{field} has a {{{{ {PREFIX} that is not closed"))?;
        let Some((_, value)) = known.iter().find(|(known, _)| *known == name.trim()) else {
            let names: Vec<_> = known.iter().map(|(name, _)| format!("{PREFIX}{name}")).collect();
            return Err(format!(
                "{field} has {PREFIX}{:.40}, which is not one of: {}",
                name.trim(),
                names.join(", ")
            ));
        };
        filled.extend([value, rest]);
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_join_placeholders_keeps_other_braces_and_reports_mistakes() {
        let values = Values {
            endpoint: "api:6443".into(),
            ca_hashes: vec!["sha256:ab".into(), "sha256:cd".into()],
            token: "abcdef.0123".into(),
            machine_name: "m".into(),
        };
        for (template, expected) in [
            (
                "{{join.endpoint}} {{ join.caHash }} {{  join.token }}{{ join.machineName }}",
                Ok("api:6443 sha256:ab abcdef.0123m"),
            ),
            ("{{ ds.meta_data }} {{ {{ join.token }} }} {{", Ok("{{ ds.meta_data }} {{ abcdef.0123 }} {{")),
            ("{{ join.cahash }}", Err("join.cahash, which is not one of: join.endpoint, join.caHash")),
            ("{{ join.token }", Err("not closed")),
            ("{{ token }}", Err("has no {{ join.token }}")),
        ] {
            match (values.fill_data_template(template), expected) {
                (Err(why), Err(words)) => assert!(why.contains(words), "{why}"),
                (data, expected) => assert_eq!(data.as_deref().ok(), expected.ok()),
            }
        }
        assert!(values.fill_node_name("{{ join.token }}").is_err(), "a Node's name is public");
    }
}
