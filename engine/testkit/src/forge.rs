//! Makes small providers that do what a test tells them, with no WebAssembly toolchain. Their
//! signatures and the layout of their answers come from `wit/`, so they follow it as it changes.

#![allow(dead_code, reason = "the unit tests and the end-to-end tests each use a part")]

use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;
use wit_component::{ComponentEncoder, StringEncoding};
use wit_parser::abi::{AbiVariant, WasmType};
use wit_parser::{Function, Int, Resolve, SizeAlign, Type, TypeDefKind, WorldId, WorldItem, WorldKey};

/// Memory below this is for a test's own code, and for what the host returns.
const DATA: usize = 1024;
/// Memory from here on is for what the host hands in.
const HEAP: usize = 8 << 20;
const PAGES: usize = 1024;

#[derive(Clone)]
pub struct Forge {
    world: &'static str,
    wit: String,
    manifest: String,
    steps: Vec<(&'static str, Step)>,
    filler: Option<String>,
}

#[derive(Clone)]
enum Step {
    Run(String),
    Answer { condition: String, value: Value },
    Fetch { url: String, times: u32 },
}

impl Forge {
    pub fn driver(name: &str) -> Self {
        let manifest = format!("name = '{name}'\nversion = '1.0.0'\ndescription = 'A cloud'\n");
        Self { world: "driver-provider", wit: wit(), manifest, steps: Vec::new(), filler: None }
    }

    pub fn profile(name: &str, driver: &str) -> Self {
        Self { world: "profile-provider", ..Self::driver(name) }.declares(&format!("driver = '{driver}'"))
    }

    /// Appends to the provider's `plugin.toml`.
    pub fn declares(self, toml: &str) -> Self {
        Self { manifest: format!("{}{toml}\n", self.manifest), ..self }
    }

    #[track_caller]
    pub fn with_manifest(self, from: &str, to: &str) -> Self {
        assert!(self.manifest.contains(from));
        Self { manifest: self.manifest.replace(from, to), ..self }
    }

    #[track_caller]
    pub fn with_wit(self, from: &str, to: &str) -> Self {
        assert!(self.wit.contains(from), "the WIT lacks {from}");
        Self { wit: self.wit.replace(from, to), ..self }
    }

    /// Fills in what an answer leaves out: each option is set, each list has one item, and each string is `text`. By
    /// default, such a value is empty, zero or the first case.
    pub fn fills_in(self, text: &str) -> Self {
        Self { filler: Some(text.into()), ..self }
    }

    /// Makes `function` return `value`. A record is an object, and a case is `"name"` or `{ "name": payload }`.
    pub fn answers(self, function: &'static str, value: Value) -> Self {
        self.answers_if(function, "(i32.const 1)", value)
    }

    pub fn answers_if(self, function: &'static str, condition: &str, value: Value) -> Self {
        self.step(function, Step::Answer { condition: condition.into(), value })
    }

    /// `code` is WAT. It can use `$table`, call `$recurse` and, in a driver, `$log`.
    pub fn runs(self, function: &'static str, code: &str) -> Self {
        self.step(function, Step::Run(code.into()))
    }

    /// Sends GET requests, and ignores their results.
    pub fn fetches(self, function: &'static str, url: &str, times: u32) -> Self {
        self.step(function, Step::Fetch { url: url.into(), times })
    }

    fn step(mut self, function: &'static str, step: Step) -> Self {
        self.steps.push((function, step));
        self
    }

    pub fn build(&self) -> Vec<u8> {
        let (resolve, world) = resolve(&self.wit, self.world);
        let mut sizes = SizeAlign::default();
        sizes.fill(&resolve, world).unwrap();
        let mut memory = Memory { resolve: &resolve, sizes, bytes: vec![0; DATA], filler: self.filler.as_deref() };
        let signature = |variant, function| {
            let signature = resolve.wasm_signature(world, variant, function);
            format!("(param {}) (result {})", core_types(&signature.params), core_types(&signature.results))
        };

        let (mut items, mut send) = (Vec::new(), Vec::new());
        for (interface, function) in functions(&resolve, &resolve.worlds[world].imports) {
            let (name, signature) = (&function.name, signature(AbiVariant::GuestImport, function));
            items.push(format!("(import {interface:?} {name:?} (func ${name} {signature}))"));
            if name == "send" {
                send = resolve.wasm_signature(world, AbiVariant::GuestImport, function).params;
            }
        }
        let exports = functions(&resolve, &resolve.worlds[world].exports);
        assert!(self.steps.iter().all(|(name, _)| exports.iter().any(|(_, function)| function.name == *name)));
        for (interface, function) in exports {
            let steps = self.steps.iter().filter(|(name, _)| *name == function.name);
            let result = function.result.unwrap();
            let body = steps.map(|(_, step)| memory.code(step, &result, &send)).join("\n");
            let (name, otherwise) = (&function.name, memory.place(&result, &Value::Null));
            let signature = signature(AbiVariant::GuestExport, function);
            items.push(format!(
                r#"(func (export "{interface}#{name}") {signature} (local $n i32) {body} (i32.const {otherwise}))"#
            ));
        }

        let mut module = wat::parse_str(format!(
            r#"(module {}
                (memory (export "memory") {PAGES}) (data (i32.const 0) "{}") (@custom "rke2w-manifest" "{}")
                (table $table 1 funcref) (func $recurse (call $recurse))
                (global $top (mut i32) (i32.const {HEAP}))
                (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                    (global.get $top)
                    (global.set $top (i32.and (i32.const -8) (i32.add (global.get $top) (i32.add (local.get 3) (i32.const 7)))))))"#,
            items.join("\n"),
            escaped(&memory.bytes),
            escaped(self.manifest.as_bytes()),
        ))
        .unwrap();
        wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false).unwrap();
        ComponentEncoder::default().module(&module).unwrap().encode().unwrap()
    }
}

/// All of `wit/` as one text, which starts with the package's name.
pub fn wit() -> String {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../wit")).unwrap();
    let files = files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "wit"));
    let texts = files.sorted().map(|path| fs::read_to_string(path).unwrap());
    texts.sorted_by_key(|text| !text.contains("package rke2w:")).join("\n")
}

pub fn resolve(wit: &str, world: &str) -> (Resolve, WorldId) {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("provider.wit", wit).unwrap();
    let world = resolve.select_world(&[package], Some(world)).unwrap();
    (resolve, world)
}

/// The functions of a world's items, each with the full name of its interface.
pub fn functions<'a>(
    resolve: &'a Resolve,
    items: impl IntoIterator<Item = (&'a WorldKey, &'a WorldItem)>,
) -> Vec<(String, &'a Function)> {
    let of_item = |(key, item): (&WorldKey, &WorldItem)| {
        let WorldItem::Interface { id, .. } = item else { return Vec::new() };
        resolve.interfaces[*id].functions.values().map(|function| (resolve.name_world_key(key), function)).collect()
    };
    items.into_iter().flat_map(of_item).collect()
}

/// The cases of a variant, an enum or a result.
pub fn cases(kind: &TypeDefKind) -> Vec<(&str, Option<&Type>)> {
    match kind {
        TypeDefKind::Variant(variant) => variant.cases.iter().map(|case| (&*case.name, case.ty.as_ref())).collect(),
        TypeDefKind::Enum(choice) => choice.cases.iter().map(|case| (&*case.name, None)).collect(),
        TypeDefKind::Result(result) => vec![("ok", result.ok.as_ref()), ("err", result.err.as_ref())],
        TypeDefKind::Option(payload) => vec![("none", None), ("some", Some(payload))],
        other => panic!("the forge does not know {other:?}"),
    }
}

fn core_type(core: &WasmType) -> &'static str {
    match core {
        WasmType::I32 | WasmType::Pointer | WasmType::Length => "i32",
        WasmType::I64 | WasmType::PointerOrI64 => "i64",
        WasmType::F32 => "f32",
        WasmType::F64 => "f64",
    }
}

fn core_types(types: &[WasmType]) -> String {
    types.iter().map(core_type).join(" ")
}

fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:02x}")).collect()
}

/// A guest's memory as it starts out, with values laid out by the canonical ABI.
struct Memory<'a> {
    resolve: &'a Resolve,
    sizes: SizeAlign,
    bytes: Vec<u8>,
    filler: Option<&'a str>,
}

impl Memory<'_> {
    fn code(&mut self, step: &Step, result: &Type, send: &[WasmType]) -> String {
        match step {
            Step::Run(code) => code.clone(),
            Step::Answer { condition, value } => {
                format!("(if {condition} (then (return (i32.const {}))))", self.place(result, value))
            }
            Step::Fetch { url, times } => {
                let given = [self.text("GET"), self.text(url)].concat().into_iter().chain(std::iter::repeat(0));
                let arguments = send.iter().zip(given).map(|(core, it)| format!("({}.const {it})", core_type(core)));
                format!(
                    "(local.set $n (i32.const {times}))
                     (loop (call $send {}) (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))",
                    arguments.format(" ")
                )
            }
        }
    }

    fn reserve(&mut self, size: usize) -> usize {
        let at = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(at + size, 0);
        at
    }

    fn text(&mut self, text: &str) -> [usize; 2] {
        let at = self.reserve(text.len());
        self.bytes[at..].copy_from_slice(text.as_bytes());
        [at, text.len()]
    }

    fn place(&mut self, ty: &Type, value: &Value) -> usize {
        let at = self.reserve(self.sizes.size(ty).size_wasm32());
        self.write(at, ty, value);
        at
    }

    fn number(&mut self, at: usize, size: usize, number: u64) {
        self.bytes[at..at + size].copy_from_slice(&number.to_le_bytes()[..size]);
    }

    fn span(&mut self, at: usize, [start, length]: [usize; 2]) {
        self.number(at, 8, start as u64 | (length as u64) << 32);
    }

    fn write(&mut self, at: usize, ty: &Type, value: &Value) {
        let resolve = self.resolve;
        let kind = match ty {
            Type::Id(id) => &resolve.types[*id].kind,
            Type::String => {
                let text = self.text(value.as_str().or(self.filler).unwrap_or_default());
                return self.span(at, text);
            }
            _ => {
                let number = value.as_u64().or(value.as_bool().map(u64::from));
                return self.number(
                    at,
                    self.sizes.size(ty).size_wasm32(),
                    number.unwrap_or(self.filler.is_some().into()),
                );
            }
        };
        match kind {
            TypeDefKind::Type(aliased) => self.write(at, aliased, value),
            TypeDefKind::Record(record) => {
                let mut given = value.as_object().into_iter().flat_map(|object| object.keys());
                assert!(
                    given.all(|key| record.fields.iter().any(|field| field.name == *key)),
                    "a stray key in {value}"
                );
                self.fields(at, record.fields.iter().map(|field| (&field.ty, &value[&field.name])).collect());
            }
            TypeDefKind::Tuple(tuple) => {
                self.fields(at, tuple.types.iter().enumerate().map(|(index, ty)| (ty, &value[index])).collect());
            }
            TypeDefKind::List(item) => {
                let items = value.as_array().cloned().unwrap_or(self.filler.iter().map(|_| Value::Null).collect());
                let size = self.sizes.size(item).size_wasm32();
                let start = self.reserve(size * items.len());
                items.iter().enumerate().for_each(|(index, it)| self.write(start + index * size, item, it));
                self.span(at, [start, items.len()]);
            }
            _ => self.case(at, kind, value),
        }
    }

    fn fields(&mut self, at: usize, fields: Vec<(&Type, &Value)>) {
        let offsets = self.sizes.field_offsets(fields.iter().map(|(ty, _)| *ty));
        for ((offset, ty), (_, value)) in offsets.into_iter().zip(fields) {
            self.write(at + offset.size_wasm32(), ty, value);
        }
    }

    fn case(&mut self, at: usize, kind: &TypeDefKind, value: &Value) {
        let cases = cases(kind);
        let is_set = *value != "none" && (!value.is_null() || self.filler.is_some());
        let (name, payload) = match (kind, value) {
            (TypeDefKind::Option(_), _) => (if is_set { "some" } else { "none" }, value),
            (_, Value::String(name)) => (&**name, &Value::Null),
            (_, Value::Object(case)) => case.iter().map(|(name, payload)| (&**name, payload)).next().unwrap(),
            _ => (cases[0].0, value),
        };
        let index = cases.iter().position(|(known, _)| *known == name).unwrap_or_else(|| panic!("no case {name}"));
        self.number(at, 1, index as u64);
        if let Some(ty) = cases[index].1 {
            let offset = self.sizes.payload_offset(Int::U8, cases.iter().map(|(_, ty)| *ty));
            self.write(at + offset.size_wasm32(), ty, payload);
        }
    }
}
