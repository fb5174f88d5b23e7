//! `machinist status`, as an administrator runs it.

use super::*;

impl TestEnv {
    /// A command with the real kubectl on its path, and an administrator's kubeconfig for this test's
    /// namespace.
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

    pub fn diagnosis(&self, machine: &str) -> Value {
        run_command(&mut self.status(&[machine, "-o", "json"])).unwrap().parse().unwrap()
    }

    /// Runs, in a shell, the first command with these words that `status` suggests.
    pub fn run_suggested_command(&self, machine: &str, words: &str) {
        let diagnosis = self.diagnosis(machine);
        let mut commands = items(&diagnosis["remedies"]).iter().map(|remedy| remedy["command"].text());
        let command =
            commands.find(|it| it.contains(words)).unwrap_or_else(|| panic!("no {words} in {diagnosis:#}"));
        run_command(self.as_user("sh").args(["-c", command])).unwrap();
    }
}
