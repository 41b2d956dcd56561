//! What a machine is made from: a template, or a cloud image on a storage for `import`.

use rke2w_sdk::driver::Image;
use rke2w_sdk::{Error, Result};

use crate::api::Api;
use crate::datacenter::{Datacenter, Guest, gibibytes};

const FORMATS: [&str; 3] = [".qcow2", ".raw", ".vmdk"];

pub enum Source<'a> {
    Template(&'a Guest),
    /// An image file, by its volume ID.
    File(&'a str),
}

/// A template's name serves as the image's ID, because hosts with no shared storage each need their own template with
/// that name.
pub fn list(api: &Api, datacenter: &Datacenter, wanted: &[String]) -> Result<Vec<Image>> {
    let image = |id: &str, name: &str, bytes| Image {
        id: id.into(),
        name: name.into(),
        created: "at an unknown time".into(),
        min_disk_gib: gibibytes(bytes),
    };
    let mut images = Vec::new();
    for template in templates(datacenter) {
        let (number, name) = (template.vmid.to_string(), template.name.as_deref().unwrap_or_default());
        images
            .extend(wanted.contains(&number).then(|| image(&number, &format!("{name} ({number})"), template.maxdisk)));
        images.push(image(name, name, template.maxdisk));
    }
    for (_, file) in datacenter.items(api, "import", "")? {
        if is_file(&file.volid) {
            images.push(image(&file.volid, file.volid.rsplit('/').next().unwrap_or_default(), file.size));
        }
    }
    if wanted.iter().any(|name| is_file(name) && images.iter().all(|it| it.id != *name && it.name != *name)) {
        api.access.version.require_cloud_images()?;
    }
    Ok(images)
}

fn is_file(name: &str) -> bool {
    FORMATS.iter().any(|format| name.ends_with(format))
}

fn templates(datacenter: &Datacenter) -> impl Iterator<Item = &Guest> {
    datacenter.guests.iter().filter(|guest| guest.template && datacenter.is_online(&guest.host))
}

/// Finds the source for a machine on `host`. A template on that host wins over one elsewhere.
pub fn source<'a>(datacenter: &'a Datacenter, image: &'a str, host: &str) -> Result<Source<'a>> {
    if image.contains(':') {
        return Ok(Source::File(image));
    }
    let named = || templates(datacenter).filter(|it| it.name.as_deref() == Some(image) || it.vmid.to_string() == image);
    let best = named().min_by_key(|template| template.host != host).ok_or_else(|| {
        Error::invalid(format!("there is no template `{image}`")).with_hint("set `image` to one that exists")
    })?;
    match named().find(|other| other.host == best.host && other.vmid != best.vmid) {
        None => Ok(Source::Template(best)),
        Some(other) => Err(Error::invalid(format!("the host {} has several templates named `{image}`", best.host))
            .with_hint(format!("set `image` to the ID of one, such as {} or {}", best.vmid, other.vmid))),
    }
}
