//! Runs `machinist status` as an administrator would.

use super::*;

impl TestEnv {
    /// Builds a command that has the real kubectl in its `PATH`, and an administrator's kubeconfig for this
    /// test's namespace.
    pub fn as_user(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = [self.dir.clone(), tools().path(""), "/usr/bin".into(), "/bin".into()];
        command.env_clear().env("PATH", env::join_paths(path).unwrap()).env("HOME", &self.dir);
        if !self.dir.join("admin").exists() {
            self.file("admin", self.admin_kubeconfig());
        }
        command.env("KUBECONFIG", self.dir.join("admin")).current_dir(&self.dir);
        command
    }

    pub fn status(&self, args: &[&str]) -> Command {
        let mut command = self.as_user(tools().machinist());
        command.arg("status").args(args);
        command
    }

    /// Returns the output of `machinist status MACHINE -o json`.
    pub fn diagnosis(&self, machine: &str) -> Value {
        run_command(&mut self.status(&[machine, "-o", "json"])).unwrap().parse().unwrap()
    }

    /// Runs in a shell the first command that `machinist status` suggests and that contains `words`.
    pub fn run_suggested_command(&self, machine: &str, words: &str) {
        self.run_command_from(&self.diagnosis(machine), words);
    }

    /// Like [`run_suggested_command`](Self::run_suggested_command), for a diagnosis that was already read.
    pub fn run_command_from(&self, diagnosis: &Value, words: &str) {
        let mut commands = items(&diagnosis["remedies"]).iter().map(|remedy| remedy["command"].text());
        let command =
            commands.find(|it| it.contains(words)).unwrap_or_else(|| panic!("no {words} in {diagnosis:#}"));
        run_command(self.as_user("sh").args(["-c", command])).unwrap();
    }
}
