//! Reads the manifests in files, folders and standard input.

mod documents;
mod placeholders;

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::Value;

use super::{
    input::{Fields, File, Input, Origin, group_and_version},
    kinds::{CORE, Kind},
};

const MAX_MIB: u64 = 32;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Default)]
struct Reader {
    input: Input,
    /// Links and repeated arguments can lead to one file or folder more than once.
    visited: HashSet<PathBuf>,
    files: usize,
    /// The number of documents that are not Kubernetes objects.
    skipped: usize,
}

pub(super) fn read(paths: &[PathBuf]) -> Result<Input, String> {
    let mut reader = Reader::default();
    for path in paths {
        reader.argument(path);
    }
    let Reader { mut input, skipped, .. } = reader;
    if input.count == 0 && input.unread.is_empty() {
        return Err("the input has no Kubernetes object".into());
    }
    if skipped > 0 {
        input.notes.push(format!(
            "Documents that were skipped, because they are not Kubernetes objects: {skipped}."
        ));
    }
    Ok(input)
}

impl Reader {
    fn argument(&mut self, path: &Path) {
        let progress = |reader: &Self| (reader.input.count, reader.input.unread.len());
        let (before, files) = (progress(self), self.files);
        if path == Path::new("-") {
            self.file(None, Ok(io::stdin()));
            // The command before the pipe has probably failed.
            if progress(self) == before {
                self.input.cannot_read("standard input", "it has no Kubernetes object");
            }
        } else {
            self.path(path);
            if self.files == files && progress(self) == before {
                self.input.cannot_read(path.display(), "it has no .yaml, .yml or .json file");
            }
        }
    }

    fn path(&mut self, path: &Path) {
        if !self.visited.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
            self.files += 1;
        } else if !path.is_dir() {
            self.file(Some(path), fs::File::open(path));
        } else if let Err(error) = self.folder(path) {
            self.input.cannot_read(path.display(), error);
        }
    }

    fn folder(&mut self, folder: &Path) -> io::Result<()> {
        let mut paths =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            let extension = path.extension().unwrap_or_default();
            let is_manifest = EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it));
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() && !path.ends_with(".git") => self.path(&path),
                // Opening a named pipe would wait for a writer.
                Ok(found) if is_manifest && found.is_file() => self.path(&path),
                Err(error) if is_manifest || error.kind() != io::ErrorKind::NotFound => {
                    self.input.cannot_read(path.display(), error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, path: Option<&Path>, source: io::Result<impl Read>) {
        self.files += 1;
        let file = File { path: path.map(Into::into), has_placeholders: false };
        let documents = match source.and_then(read_text) {
            Ok(text) => documents::split(&text),
            Err(error) => return self.input.cannot_read(file, error),
        };
        let file = Rc::new(File { has_placeholders: documents.iter().any(|it| it.placeholders.any), ..file });
        for document in documents {
            let has_unknown_values = document.placeholders.without_default;
            match document.parse() {
                Ok(values) => values.into_iter().for_each(|(line, value)| {
                    self.value(value, Origin { file: file.clone(), line, item: None, has_unknown_values });
                }),
                Err((line, why)) => self.input.cannot_read(format!("{file}:{line}"), why),
            }
        }
    }

    fn value(&mut self, mut value: Value, origin: Origin) {
        let (api_version, kind) = (value.text("/apiVersion"), value.text("/kind"));
        let (group, has_type) =
            (group_and_version(api_version).0, !api_version.is_empty() && !kind.is_empty());
        let is_known = Kind::find(group, kind).is_some();
        let has_core_kind = value.get("metadata").is_some() && Kind::find(CORE, kind).is_some();
        let is_mistyped = if has_type { group == CORE && !is_known } else { group == CORE || has_core_kind };
        let list = if kind.ends_with("List") { "/items" } else { "" };
        if let Some(Value::Array(items)) = value.pointer_mut(list) {
            for (index, item) in std::mem::take(items).into_iter().enumerate() {
                self.value(item, Origin { item: origin.item.or(Some(index + 1)), ..origin.clone() });
            }
        } else if is_mistyped {
            let why = "its apiVersion or kind is missing or misspelled";
            self.input.cannot_read(format!("{}:{}", origin.file, origin.line), why);
        } else if has_type && (is_known || value.get("metadata").is_some()) {
            self.input.add(value, Some(origin));
        } else if !value.is_null() {
            self.skipped += 1;
        }
    }
}

fn read_text(source: impl Read) -> io::Result<String> {
    let (limit, mut bytes) = (MAX_MIB << 20, Vec::new());
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than {MAX_MIB} MiB; split it into several files"
        )));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(io::Error::other("it is not text in UTF-8, or in UTF-16 with a byte order mark"));
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata:\n  name: a\n";
    const B: &str =
        r#"{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "b"}}"#;

    /// Each object as `name@line`, and then each error.
    fn summary(content: impl Read) -> String {
        let mut reader = Reader::default();
        reader.file(Some(Path::new("f")), Ok(content));
        let objects = reader.input.objects.iter().map(|it| {
            let origin = it.origin.as_ref().unwrap();
            format!(
                "{}@{}{}",
                it.name(),
                origin.line,
                origin.item.map(|it| format!("#{it}")).unwrap_or_default()
            )
        });
        let errors = reader.input.unread.iter().map(|it| format!("{} {}", it.what, it.why));
        objects.chain(errors).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn reads_manifests_as_people_save_them() {
        let cases = [
            (format!("# note\n---\n\n{A}--- # next\n---\n{B}\n...\n"), "a@4 b@10"),
            (format!("\u{feff}{A}\u{feff}---\n{B}").replace('\n', "\r\n"), "a@1 b@6"),
            (format!("%YAML 1.2\n---\n{A}--- {B}"), "a@3 b@7"),
            (format!("{B}\n\n{B}").replace(' ', "\t"), "b@1 b@3"),
            (format!("apiVersion: v1\nkind: List\nitems:\n- {B}\n- {B}"), "b@1#1 b@1#2"),
            (format!("[{B}]"), "b@1#1"),
            (format!("x: &base {B}\n<<: *base"), "b@1"),
            (format!("{A}  name: last\nspec: {{x: .inf, 1: 2}}"), "last@1"),
            (format!("{A}text: |\n  ---\n  kind: Machine\n"), "a@1"),
            (A.replace(": a", ": ${NAME}") + "${MORE}\nspec: {ports: [${PORT}]}", "$NAME@1"),
            (
                "replicas: 3\n---\n- op: add\n---\nwords\n---\nkind: Kustomization\napiVersion: k/v1".into(),
                "",
            ),
            (A.replace("kind", "Kind"), "f:1 its apiVersion or kind is missing or misspelled"),
            (A.replace("Cluster", "cluster"), "f:1 its apiVersion or kind is missing or misspelled"),
        ];
        for (text, expected) in cases {
            assert_eq!(summary(text.as_bytes()), expected, "{text}");
        }
        let utf16: Vec<_> = format!("\u{feff}{A}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(summary(&*utf16), "a@1");
        assert!(summary(&utf16[2..]).contains("byte order mark"));
    }

    #[test]
    fn a_broken_document_is_named_without_its_content_and_hides_no_other() {
        let found = summary(format!("{A}---\nkind: Secret\ntoken: *hunter2\n---\n{B}").as_bytes());
        assert!(found.starts_with("a@1 b@9 f:7 it is not valid") && !found.contains("hunter2"), "{found}");
    }

    #[test]
    fn endless_input_and_endless_aliases_are_refused() {
        assert!(summary(io::repeat(b'#')).contains("larger than 32 MiB"));
        let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
        let text = format!("a0: &a0 x\n{}", levels.collect::<Vec<_>>().concat());
        assert!(summary(text.as_bytes()).starts_with("f:"));
    }
}
