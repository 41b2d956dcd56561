//! From a compiler's output to a provider's file. `xtask` makes the built-in providers with this too.

use wasm_encoder::{ComponentSection, CustomSection};
use wit_component::ComponentEncoder;

/// Makes a component of a core module with wit-bindgen's bindings, and embeds `plugin.toml`.
pub fn wrap(module: &[u8], manifest: &[u8]) -> Result<Vec<u8>, String> {
    let component = ComponentEncoder::default().validate(true).module(module).and_then(|encoder| encoder.encode());
    let mut component = component.map_err(|error| format!("{error:#}"))?;
    CustomSection { name: "rke2w-manifest".into(), data: manifest.into() }.append_to_component(&mut component);
    Ok(component)
}
