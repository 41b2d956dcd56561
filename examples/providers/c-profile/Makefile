# A provider in C, from the WIT alone. It needs rke2w, Debian's clang, lld and wasi-libc, and
#   cargo install wit-bindgen-cli --no-default-features --features c

# Outside rke2w's repository, use the copy of the WIT that `rke2w plugin new` puts in sdk/wit.
WIT ?= ../../../wit

cirrus.wasm: build/module.wasm plugin.toml
	rke2w plugin build --module $<

# The profile uses only the C library's memory and string functions, so the module imports nothing
# from WASI.
build/module.wasm: profile.c build/provider.c
	clang --target=wasm32-wasi -Os -Wall -Ibuild -nostdlib -Wl,--no-entry,--strip-all -o $@ \
	  $^ build/provider_component_type.o -lc

build/provider.c: $(wildcard $(WIT)/*.wit)
	wit-bindgen c $(WIT) --world profile-provider --out-dir build --rename-world provider \
	  --rename rke2w:provider/profile@0.1.1=profile --rename rke2w:provider/types@0.1.1=types
