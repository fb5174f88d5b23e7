/// The audit log has the writes of [`User::Admin`], and of those who are none of these.
pub(crate) const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: None, users: [unrecorded]}
  - {level: Metadata, users: [measured], omitStages: [RequestReceived, ResponseStarted]}
  - {level: None, resources: [{group: authorization.k8s.io}]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
";

/// An administrator of a sandbox. They differ only in what the audit log keeps of their requests.
#[derive(Clone, Copy)]
pub enum User {
    /// Each write, as it arrives and once it is answered.
    Admin,
    /// Each request, once it is answered.
    Measured,
    /// Nothing.
    Unrecorded,
}

impl User {
    pub(crate) const ALL: [Self; 3] = [Self::Admin, Self::Measured, Self::Unrecorded];

    /// As the audit log has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Measured => "measured",
            Self::Unrecorded => "unrecorded",
        }
    }

    pub(crate) fn kubeconfig(self) -> String {
        match self {
            Self::Admin => "kubeconfig".into(),
            _ => format!("{}.kubeconfig", self.name()),
        }
    }
}
