//! The keys under `provider_options`.

use std::ops::RangeInclusive;

use rke2w_sdk::profile::{OptionDeclaration, OptionType};
use rke2w_sdk::types::{OptionValue, ProviderOption};
use rke2w_sdk::{Error, Result};

use crate::volume::HOLDER;

const LOWEST_ID: u32 = 100;
const PCI_SLOTS: usize = 16;

/// Each option's name, its type, whether a change replaces the machines, and its help text.
const DECLARED: [(&str, OptionType, bool, &str); 8] = [
    ("cpu_type", OptionType::Text, true, "the processor that a VM sees, such as host"),
    ("ha", OptionType::Flag, true, "whether Proxmox restarts a VM on another host"),
    ("iso_datastore", OptionType::Text, false, "the storage for a new VM's cloud-init image"),
    ("overcommit", OptionType::Flag, false, "whether to plan for more memory and disk than is free"),
    ("pci_mappings", OptionType::Texts, true, "the names of PCI resource mappings, such as a GPU's"),
    ("resource_pool", OptionType::Text, true, "the pool that new VMs join"),
    ("vlan", OptionType::Number, true, "the VLAN tag, from 1 to 4094"),
    ("vm_ids", OptionType::Text, false, "the range that new VMs' IDs come from, such as 8000-8999"),
];

pub struct Options {
    pub cpu_type: String,
    pub ha: bool,
    pub iso_datastore: String,
    pub overcommit: bool,
    pub pci_mappings: Vec<String>,
    pub resource_pool: Option<String>,
    pub vlan: Option<i64>,
    pub vm_ids: RangeInclusive<u32>,
}

pub fn declarations() -> Vec<OptionDeclaration> {
    let declare = |(name, value_type, replaces, help): (&str, _, _, &str)| OptionDeclaration {
        name: name.into(),
        value_type,
        help: help.into(),
        replaces,
    };
    DECLARED.map(declare).into()
}

impl Options {
    pub fn read(written: &[ProviderOption]) -> Result<Self> {
        let mut options = Self {
            // The API's own default lacks instructions that current systems and images need.
            cpu_type: "x86-64-v2-AES".into(),
            ha: false,
            iso_datastore: "local".into(),
            overcommit: false,
            pci_mappings: Vec::new(),
            resource_pool: None,
            vlan: None,
            vm_ids: 1000..=9999,
        };
        for option in written {
            options.set(option).ok_or_else(|| {
                let help = DECLARED.iter().find(|(name, ..)| *name == option.name).map_or("", |(.., help)| help);
                Error::invalid(format!("Proxmox cannot use this value for `{}`", option.name))
                    .with_hint(format!("it is {help}"))
            })?;
        }
        Ok(options)
    }

    fn set(&mut self, option: &ProviderOption) -> Option<()> {
        match (option.name.as_str(), &option.value) {
            ("cpu_type", OptionValue::Text(text)) => self.cpu_type = word(text)?,
            ("ha", OptionValue::Flag(flag)) => self.ha = *flag,
            ("iso_datastore", OptionValue::Text(text)) => self.iso_datastore = word(text)?,
            ("overcommit", OptionValue::Flag(flag)) => self.overcommit = *flag,
            ("pci_mappings", OptionValue::Texts(texts)) if texts.len() <= PCI_SLOTS => {
                self.pci_mappings = texts.iter().map(|text| word(text)).collect::<Option<_>>()?;
            }
            ("resource_pool", OptionValue::Text(text)) if text.split('/').all(|part| word(part).is_some()) => {
                self.resource_pool = Some(text.clone());
            }
            ("vlan", OptionValue::Number(tag @ 1..=4094)) => self.vlan = Some(*tag),
            ("vm_ids", OptionValue::Text(text)) => {
                let (first, last) = text.split_once('-').unwrap_or((text, text));
                let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
                self.vm_ids = (LOWEST_ID <= first && first <= last && last < HOLDER).then_some(first..=last)?;
            }
            _ => return None,
        }
        Some(())
    }
}

/// Accepts only plain words, because they go into strings such as `a=1,b=2`, which have no quoting.
fn word(text: &str) -> Option<String> {
    (!text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))).then(|| text.to_owned())
}
