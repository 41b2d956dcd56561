//! The objects that the add-ons bring, as far as rke2w can tell without running Helm.

use serde_json::Value;

use super::{MANIFESTS, files};
use crate::kubernetes::ObjectRef;
use crate::manifests::document::{DefaultClass, Outline, outlines};
use crate::problem::Problem;
use crate::render::Renderer;
use crate::render::placeholders::Placeholders;
use crate::render::rke2_config::runs_bundled_chart;
use crate::spec::BUNDLED_CHARTS;

impl Renderer<'_> {
    pub(crate) fn addon_objects(&self) -> Result<Vec<Outline>, Problem> {
        let files = files(self, &mut Placeholders::default())?;
        let files = files.iter().filter(|it| it.file.path.starts_with(MANIFESTS)).map(|it| it.file.contents.as_str());
        let in_values = self.charts().iter().flat_map(|chart| manifests_in(&chart.values));

        let classes = self.storage_classes().iter().map(|class| Outline {
            id: ObjectRef::new("storage.k8s.io/v1", "StorageClass", "", &class.name).id,
            default: class.is_default.then_some(DefaultClass::Storage),
        });
        let bundled = BUNDLED_CHARTS.into_iter().filter(|chart| runs_bundled_chart(&self.blueprint.cluster, chart));
        let bundled = bundled.map(|chart| ObjectRef::new(super::HELM, "HelmChart", "kube-system", chart).id);
        let bundled = bundled.map(|id| Outline { id, default: None });
        Ok(files.chain(in_values).flat_map(outlines).chain(classes).chain(bundled).collect())
    }
}

/// The texts among a chart's values that may be manifests, which the chart then installs as they are.
fn manifests_in(values: &Value) -> Vec<&str> {
    match values {
        Value::String(text) if text.contains("apiVersion") => vec![text],
        Value::Array(items) => items.iter().flat_map(manifests_in).collect(),
        Value::Object(map) => map.values().flat_map(manifests_in).collect(),
        _ => Vec::new(),
    }
}
