//! The functions that read files. As in Terraform, a relative path starts at the root.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::rc::Rc;

use hcl::edit::parser::parse_template;
use hcl::edit::template::Element;

use super::eval::Evaluator;
use super::root::MAX_FILE_BYTES;
use super::value::{Document, Gap, Known, Map, Value};

/// How much each access to the disk counts against the limit on work.
const BYTES_PER_LOOK: usize = 4 << 10;

impl Evaluator<'_> {
    pub fn file(&self, path: &Value) -> Known<Value> {
        let path = path.text().map_err(Gap::without_draft)?;
        let text = self.environment.read(&self.locate(&path)?, MAX_FILE_BYTES).map_err(|error| {
            let why = format!("cannot read {path}: {error}");
            if error.kind() == ErrorKind::NotFound { Gap::error(why) } else { Gap::unknown(why) }
        })?;
        self.paid(Value::File(Rc::new(Document { path, text: Ok(text.into()), values: Map::new() })))
    }

    pub(super) fn file_exists(&self, path: &Value) -> Known<Value> {
        match self.file(path) {
            Err(Gap::Error(_)) => Ok(false.into()),
            read => read.map(|_| true.into()),
        }
    }

    /// The names in a folder, which has none if it is not there.
    pub fn names_in(&self, folder: &str) -> Known<Vec<String>> {
        let paths = self.environment.list(&self.locate(folder)?);
        let paths = paths.map_err(|error| Gap::unknown(format!("cannot read {folder}: {error}")))?.unwrap_or_default();
        self.spend(paths.len() * BYTES_PER_LOOK / 64)?;
        let mut names: Vec<_> = paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    /// Knows the patterns that are in use for manifests: `*.yaml`, and `folder/*.{yml,yaml}`.
    pub(super) fn file_set(&self, folder: &Value, pattern: &Value) -> Known<Value> {
        let text = |value: &Value| value.text().map_err(Gap::without_draft);
        let (folder, pattern) = (text(folder)?, text(pattern)?);
        let unsupported = || Gap::unknown("import knows only patterns such as `a/*.{yml,yaml}` for fileset()");
        let (start, end) = pattern.split_once('*').ok_or_else(unsupported)?;
        let (stem, choices) = end.strip_suffix('}').and_then(|end| end.split_once('{')).unwrap_or((end, ""));
        if [start, stem, choices].iter().any(|part| part.contains(['*', '?', '[', '{'])) || end.contains('/') {
            return Err(unsupported());
        }
        let (below, prefix) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
        let fits = |name: &&String| {
            let rest = name.strip_prefix(prefix);
            choices.split(',').any(|choice| rest.is_some_and(|rest| rest.ends_with(&format!("{stem}{choice}"))))
        };
        let names = self.names_in(&format!("{folder}/{below}"))?;
        Value::set(names.iter().filter(fits).map(|name| format!("{below}{name}").into()))
    }

    pub(super) fn template_file(&self, path: &Value, values: &Value) -> Known<Value> {
        let (source, path, values) = (self.file(path)?.text()?, path.text()?, values.map()?);
        let template = parse_template(&source).map_err(|_| Gap::unknown(format!("{path} is not a valid template")))?;
        let text = self.template(&template, values).and_then(|value| value.text());
        // rke2w can fill in a template that has nothing but `${name}`.
        let names = template.iter().filter(|element| !element.is_literal()).map(|element| match element {
            Element::Interpolation(it) => values.get_key_value(it.expr.as_variable()?.as_str()),
            _ => None,
        });
        let values: Option<Map> = names.map(|entry| entry.map(|(name, value)| (name.clone(), value.clone()))).collect();
        // rke2w's templates have no `%%{` escape, and rke2w does not unescape `$${` in a file that has no values.
        let has_escapes = |values: &Map| source.contains("%%{") || (values.is_empty() && source.contains("$${"));
        match values.filter(|values| !has_escapes(values)) {
            Some(values) => Ok(Value::File(Rc::new(Document { path, text, values }))),
            None => text.map(Value::Text),
        }
    }

    fn locate(&self, path: &str) -> Known<PathBuf> {
        self.spend(BYTES_PER_LOOK)?;
        match path.strip_prefix("~/") {
            Some(rest) => {
                Ok(self.environment.home().ok_or_else(|| Gap::unknown("there is no home folder"))?.join(rest))
            }
            None => Ok(PathBuf::from(".").join(&self.root.folder).join(path)),
        }
    }
}
