//! A root's files: which of them Terraform reads, and in which order.

use std::path::{Path, PathBuf};

use hcl::edit::expr::Expression;
use hcl::edit::structure::{self, Body};
use indexmap::IndexMap;
use rke2w_core::problem::Problem;
use rke2w_core::spec::Environment;

use super::syntax::{parse, place, place_of};
use super::value::Value;

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ROOT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Root {
    pub folder: PathBuf,
    pub variables: IndexMap<String, Block>,
    pub locals: IndexMap<String, Expression>,
    pub modules: IndexMap<String, Block>,
    /// By name, with `.ALIAS` if it has one.
    pub providers: IndexMap<String, Block>,
    /// The values that the files of variables set. The last file to set a variable wins.
    pub assignments: IndexMap<String, Assignment>,
    /// The addresses of the resources.
    pub resources: Vec<String>,
    /// The addresses of modules beside the one file that was asked for.
    pub modules_elsewhere: Vec<String>,
    /// The files of variables that Terraform reads only when it is told to.
    pub unread: Vec<PathBuf>,
    bytes_read: usize,
}

#[derive(Default)]
pub struct Block {
    pub attributes: IndexMap<String, Expression>,
}

pub enum Assignment {
    Native(Expression),
    Json(Value),
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Ordinary,
    /// An override file, which changes what the other files define.
    Override,
    /// A file beside the one file that was asked for. It only supplies what that file lacks.
    Neighbour,
}

impl Root {
    /// `path` is a folder, or a file of configuration or of variables in it.
    pub fn read(path: &Path, var_files: &[PathBuf], environment: &dyn Environment) -> Result<Self, Problem> {
        let list = |folder: &Path| environment.list(&Path::new(".").join(folder)).map_err(|it| unreadable(folder, &it));
        let (folder, named) = match list(path)? {
            Some(_) => (path, None),
            None => (path.parent().unwrap_or(path), Some(path)),
        };
        let names = list(folder)?.unwrap_or_default();
        // Editors leave their backups and locks under such names.
        let names = names.iter().map(|it| name(it)).filter(|it| !it.starts_with(['.', '#']) || is_automatic(it));
        let mut files: Vec<_> = names.map(|name| folder.join(name)).collect();
        files.sort();

        let mut root = Self { folder: folder.to_owned(), ..Self::default() };
        let named_variables = named.filter(|file| holds_variables(file));
        root.configure(&files, named.filter(|_| named_variables.is_none()), environment)?;

        let given: Vec<_> = named_variables.into_iter().chain(var_files.iter().map(PathBuf::as_path)).collect();
        let (mut automatic, unread): (Vec<_>, Vec<_>) =
            files.into_iter().filter(|file| holds_variables(file)).partition(|file| is_automatic(name(file)));
        automatic.sort_by_key(|file| name(file).contains(".auto."));
        for file in automatic.iter().map(PathBuf::as_path).chain(given.iter().copied()) {
            root.assign(file, environment)?;
        }
        root.unread = if given.is_empty() { unread } else { Vec::new() };
        Ok(root)
    }

    fn configure(
        &mut self,
        files: &[PathBuf],
        named: Option<&Path>,
        environment: &dyn Environment,
    ) -> Result<(), Problem> {
        let is_configuration = |file: &&PathBuf| {
            let is_shadowed = name(file).ends_with(".tf") && files.contains(&file.with_extension("tofu"));
            [".tf", ".tofu", ".tf.json", ".tofu.json"].iter().any(|end| name(file).ends_with(end)) && !is_shadowed
        };
        let others = files.iter().filter(is_configuration).filter(|file| Some(name(file)) != named.map(name));
        let standing = |file: &Path| match name(file).split('.').next().and_then(|stem| stem.rsplit('_').next()) {
            Some("override") => Standing::Override,
            _ if named.is_some() => Standing::Neighbour,
            _ => Standing::Ordinary,
        };
        let mut others: Vec<_> = others.map(|file| (file.as_path(), standing(file))).collect();
        others.sort_by_key(|(_, standing)| *standing == Standing::Override);
        for (file, standing) in named.map(|file| (file, Standing::Ordinary)).into_iter().chain(others) {
            if name(file).ends_with(".json") {
                return Err(Problem::new(format!(
                    "{} is in Terraform's JSON syntax, which import does not read",
                    file.display()
                ))
                .hint("write its blocks in a .tf file, or import a copy of the folder without it"));
            }
            let text = self.text(file, environment)?;
            for block in parse(file, &text)?.into_blocks() {
                let name = block.ident.clone();
                self.add(block, standing).map_err(|problem| problem.at(Some(place_of(&name, file, &text))))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, block: structure::Block, standing: Standing) -> Result<(), Problem> {
        let mut name = block.labels.iter().map(|label| label.as_str()).collect::<Vec<_>>().join(".");
        let attributes: IndexMap<_, _> = attributes(block.body).collect();
        let twice = |address: String| {
            Problem::new(format!("{address} is defined twice")).hint("remove one, or name the one file to import")
        };
        let blocks = match (block.ident.as_str(), standing) {
            ("locals", _) => {
                for (name, expression) in attributes {
                    match (self.locals.contains_key(&name), standing) {
                        (true, Standing::Ordinary) => return Err(twice(format!("local.{name}"))),
                        (true, Standing::Neighbour) => {}
                        _ => drop(self.locals.insert(name, expression)),
                    }
                }
                return Ok(());
            }
            ("resource", Standing::Ordinary) => {
                self.resources.push(name);
                return Ok(());
            }
            ("module", Standing::Neighbour) => {
                self.modules_elsewhere.push(format!("module.{name}"));
                return Ok(());
            }
            ("module", _) => &mut self.modules,
            ("variable", _) => &mut self.variables,
            ("provider", _) => {
                name.extend(attributes.get("alias").and_then(Expression::as_str).map(|alias| format!(".{alias}")));
                &mut self.providers
            }
            _ => return Ok(()),
        };
        match (blocks.contains_key(&name), standing) {
            (true, Standing::Ordinary) => return Err(twice(format!("{} \"{name}\"", block.ident.as_str()))),
            (true, Standing::Neighbour) => {}
            _ => blocks.entry(name).or_default().attributes.extend(attributes),
        }
        Ok(())
    }

    /// Reads a file of variables, which wins over those before it.
    pub fn assign(&mut self, file: &Path, environment: &dyn Environment) -> Result<(), Problem> {
        let text = self.text(file, environment)?;
        if name(file).ends_with(".json") {
            let json: serde_json::Map<_, _> = serde_json::from_str(&text).map_err(|error| {
                let at = place(file, error.line(), error.column().max(1));
                Problem::new("this is not a JSON object").hint("check the quotes and commas here").at(Some(at))
            })?;
            let values = json.into_iter().map(|(name, json)| (name, Assignment::Json(Value::from_json(json, None))));
            self.assignments.extend(values);
            return Ok(());
        }
        let body = parse(file, &text)?;
        if let Some(block) = body.blocks().next() {
            let at = place_of(&block.ident, file, &text);
            return Err(Problem::new("a file of variables holds no blocks").hint("write `name = value`").at(Some(at)));
        }
        self.assignments.extend(attributes(body).map(|(name, value)| (name, Assignment::Native(value))));
        Ok(())
    }

    fn text(&mut self, file: &Path, environment: &dyn Environment) -> Result<String, Problem> {
        let text = environment.read(file, MAX_FILE_BYTES).map_err(|error| unreadable(file, &error))?;
        self.bytes_read += text.len();
        if self.bytes_read > MAX_ROOT_BYTES {
            return Err(Problem::new(format!("the root's files exceed {} MiB", MAX_ROOT_BYTES >> 20))
                .hint("import a folder with only those that concern the cluster"));
        }
        Ok(text)
    }
}

fn name(file: &Path) -> &str {
    file.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn holds_variables(file: &Path) -> bool {
    name(file).to_lowercase().trim_end_matches(".json").ends_with(".tfvars")
}

fn is_automatic(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

fn attributes(body: Body) -> impl Iterator<Item = (String, Expression)> {
    body.into_attributes().map(|attribute| (attribute.key.as_str().to_owned(), attribute.value))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Problem {
    rke2w_core::text::unreadable(
        path,
        error,
        "name a Terraform root's folder, or a .tf or .tfvars file of at most 1 MiB",
    )
}
