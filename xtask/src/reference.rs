//! `docs/reference/wit.md`, from the doc comments in `wit/`. An item without one is an error.

use std::path::Path;

use anyhow::{Context, Result, bail};
use wit_parser::{Docs, Function, PackageId, Resolve, Type, TypeDefKind, TypeId};

const HEAD: &str = "<!-- `cargo xtask components` writes this page from wit/. -->

# The provider interface

[Writing a provider](../guides/writing-providers.md) says how to use it, and [Providers](providers.md#plugintoml) what goes into
`plugin.toml`.";

pub fn page(workspace: &Path) -> Result<String> {
    let mut resolve = Resolve::default();
    let (package, _) = resolve.push_dir(workspace.join("wit"))?;
    Reference(&resolve).page(package)
}

struct Reference<'a>(&'a Resolve);

impl Reference<'_> {
    fn page(&self, package: PackageId) -> Result<String> {
        let package = &self.0.packages[package];
        let name = package.name.to_string();
        let mut blocks = vec![HEAD.to_owned(), format!("`{name}`. {}", prose(&name, &package.docs)?)];
        for (name, id) in &package.worlds {
            let world = &self.0.worlds[*id];
            let [imports, exports] = [&world.imports, &world.exports].map(|items| {
                items.keys().map(|key| format!("`{}`", self.0.name_world_key(key))).collect::<Vec<_>>().join(", ")
            });
            let docs = prose(name, &world.docs)?;
            blocks.push(format!("## World `{name}`\n\n{docs}\n\n- Imports {imports}\n- Exports {exports}"));
        }
        for (name, id) in &package.interfaces {
            let interface = &self.0.interfaces[*id];
            blocks.push(format!("## Interface `{name}`\n\n{}", prose(name, &interface.docs)?));
            for function in interface.functions.values() {
                blocks.push(self.function(function)?);
            }
            for (name, id) in &interface.types {
                blocks.extend(self.definition(name, *id).with_context(|| format!("in `{name}`"))?);
            }
        }
        Ok(blocks.join("\n\n") + "\n")
    }

    fn function(&self, Function { name, params, result, docs, .. }: &Function) -> Result<String> {
        let params = params.iter().map(|param| Ok(format!("{}: {}", param.name, self.name(&param.ty)?)));
        let params = params.collect::<Result<Vec<_>>>()?.join(", ");
        let result = result.map(|ty| self.name(&ty)).transpose()?.map(|ty| format!(" -> {ty}")).unwrap_or_default();
        Ok(format!("### func `{name}`\n\n`({params}){result}`\n\n{}", prose(name, docs)?))
    }

    /// Renders a type's section. Returns `None` for a type that is only imported from another interface.
    fn definition(&self, name: &str, id: TypeId) -> Result<Option<String>> {
        let definition = &self.0.types[id];
        let (word, members): (_, Vec<_>) = match &definition.kind {
            TypeDefKind::Record(it) => {
                ("record", it.fields.iter().map(|it| (&it.name, Some(it.ty), &it.docs)).collect())
            }
            TypeDefKind::Variant(it) => ("variant", it.cases.iter().map(|it| (&it.name, it.ty, &it.docs)).collect()),
            TypeDefKind::Enum(it) => ("enum", it.cases.iter().map(|it| (&it.name, None, &it.docs)).collect()),
            TypeDefKind::Type(Type::Id(used)) if self.0.types[*used].owner != definition.owner => return Ok(None),
            other => {
                let docs = prose(name, &definition.docs)?;
                return Ok(Some(format!("### type `{name}`\n\n`{}`\n\n{docs}", self.spelling(other)?)));
            }
        };
        let mut text = format!("### {word} `{name}`\n\n{}\n\n", prose(name, &definition.docs)?);
        text += "| Name | Holds | Meaning |\n|---|---|---|";
        for (name, ty, docs) in members {
            let ty = ty.map(|ty| self.name(&ty)).transpose()?.map(|ty| format!("`{ty}`")).unwrap_or_default();
            text += &format!("\n| `{name}` | {ty} | {} |", prose(name, docs)?.replace('\n', " "));
        }
        Ok(Some(text))
    }

    fn name(&self, ty: &Type) -> Result<String> {
        let Type::Id(id) = ty else { return Ok(format!("{ty:?}").to_lowercase()) };
        let definition = &self.0.types[*id];
        definition.name.clone().map_or_else(|| self.spelling(&definition.kind), Ok)
    }

    fn spelling(&self, kind: &TypeDefKind) -> Result<String> {
        let (word, parts) = match kind {
            TypeDefKind::Type(ty) => return self.name(ty),
            TypeDefKind::Option(ty) => ("option", vec![Some(*ty)]),
            TypeDefKind::List(ty) => ("list", vec![Some(*ty)]),
            TypeDefKind::Tuple(tuple) => ("tuple", tuple.types.iter().copied().map(Some).collect()),
            TypeDefKind::Result(result) => ("result", vec![result.ok, result.err]),
            other => bail!("the reference cannot show a {} yet", other.as_str()),
        };
        let parts = parts.iter().map(|part| part.map_or(Ok("_".to_owned()), |ty| self.name(&ty)));
        Ok(format!("{word}<{}>", parts.collect::<Result<Vec<_>>>()?.join(", ")))
    }
}

fn prose<'a>(name: &str, docs: &'a Docs) -> Result<&'a str> {
    let text = docs.contents.as_deref().map(str::trim).filter(|text| !text.is_empty());
    text.with_context(|| format!("`{name}` in wit/ has no doc comment"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_needs_its_doc_comment() {
        let items = [
            ("package a:b;", "a:b"),
            ("interface i {", "i"),
            ("record r {", "r"),
            ("field: u8 }", "field"),
            ("variant v {", "v"),
            ("case(r) }", "case"),
            ("enum e {", "e"),
            ("member }", "member"),
            ("type t = list<u8>;", "t"),
            ("f: func(a: t); }", "f"),
            ("world w { export i; }", "w"),
        ];
        let without = |bare: &str| {
            let wit = items.map(|(code, name)| format!("{}\n{code}\n", if name == bare { "" } else { "/// Words." }));
            let mut resolve = Resolve::default();
            let package = resolve.push_str("test.wit", &wit.concat()).unwrap();
            Reference(&resolve).page(package)
        };
        assert!(without("nothing").unwrap().contains("| `case` | `r` | Words. |"));
        for (_, name) in items {
            assert_eq!(
                without(name).unwrap_err().root_cause().to_string(),
                format!("`{name}` in wit/ has no doc comment")
            );
        }
    }
}
