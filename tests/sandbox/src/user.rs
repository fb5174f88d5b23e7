/// The last rule records the writes of [`User::Admin`], and of every user that is not a [`User`].
pub(crate) const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: None, users: [unrecorded]}
  - {level: Metadata, users: [measured], omitStages: [RequestReceived, ResponseStarted]}
  - {level: None, resources: [{group: authorization.k8s.io}]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
";

/// An administrator of a sandbox. The users differ only in what the audit log records of their requests.
#[derive(Clone, Copy)]
pub enum User {
    /// Each write is recorded when it arrives and when it is answered.
    Admin,
    /// Each request is recorded when it is answered.
    Measured,
    /// Nothing is recorded.
    Unrecorded,
}

impl User {
    pub(crate) const ALL: [Self; 3] = [Self::Admin, Self::Measured, Self::Unrecorded];

    /// The user name in the audit log.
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
