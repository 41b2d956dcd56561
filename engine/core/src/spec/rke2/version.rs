//! RKE2's versions, and which of them rke2w installs.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::not_a;

/// How many minors a kubelet may be behind the API server.
pub const KUBELET_SKEW: u32 = 3;

const OLDEST_MINOR: u32 = 35;

/// A release, such as `v1.37.1+rke2r1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rke2Version {
    major: u32,
    minor: u32,
    patch: u32,
    revision: u32,
}

impl Rke2Version {
    /// The version of a new cluster whose file names none. It is one that the lab runs as the real program.
    pub const DEFAULT: Self = Self { major: 1, minor: 36, patch: 3, revision: 1 };
    /// The newest release that rke2w knows. A new cluster gets it when a setting needs more than the default.
    pub const NEWEST: Self = Self { major: 1, minor: 37, patch: 1, revision: 1 };

    pub fn minor(self) -> u32 {
        self.minor
    }

    pub fn is_too_old(self) -> bool {
        (self.major, self.minor) < (1, OLDEST_MINOR)
    }

    /// Whether it has helm-controller 0.17.6 or newer. An older one refuses `failurePolicy: retry`.
    pub fn can_retry_charts(self) -> bool {
        matches!((self.minor, self.patch), (35, 7..) | (36, 3..) | (37.., _))
    }

    /// The `failurePolicy` of a HelmChart that sets none. RKE2's default, `reinstall`, deletes a release with its data
    /// when an upgrade fails. A HelmChartConfig gets that default too, and with it overrides its chart.
    pub fn chart_failure_policy(self) -> &'static str {
        if self.can_retry_charts() { "retry" } else { "abort" }
    }

    /// Whether the release's HelmCharts have the field `forceConflicts`. It came with the same releases as `retry`.
    pub fn can_force_chart_conflicts(self) -> bool {
        self.can_retry_charts()
    }

    /// Whether the release has the Gateway API CRDs in a chart of their own.
    pub fn has_gateway_api_chart(self) -> bool {
        self.minor >= 37
    }

    /// Whether the release runs ingress-nginx as its only ingress controller. Later ones run it only beside Traefik.
    pub fn can_run_ingress_nginx_alone(self) -> bool {
        self.minor < 37
    }

    /// Whether the release brings etcd 3.7 or newer.
    pub fn has_etcd_3_7(self) -> bool {
        self.minor >= 37
    }

    /// Whether the release brings etcd 3.6.11 or newer, which every member needs before a rolling upgrade to 3.7.
    pub fn is_ready_for_etcd_3_7(self) -> bool {
        (self.minor, self.patch) >= (36, 2)
    }

    /// Reads `rke2_version`, and refuses a release that is too old. `FromStr` does not, as it also parses old states.
    pub(crate) fn read(field: &Field) -> Read<Self> {
        let version: Self = field.text()?.parse()?;
        let newest = Self::NEWEST;
        if version.is_too_old() {
            return Err(Problem::new(format!(
                "{version} is older than v1.{OLDEST_MINOR}, the oldest that rke2w installs"
            ))
            .hint(format!("use a newer release, such as {}", Self::DEFAULT)));
        }
        if (version.major, version.minor) > (newest.major, newest.minor) {
            field.warn(
                Problem::new(format!("{version} is newer than v1.{}, the newest that this rke2w knows", newest.minor))
                    .hint(format!("its add-ons may not work there: update rke2w, or use {newest}")),
            );
        }
        Ok(version)
    }
}

impl FromStr for Rke2Version {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = |text: &str| {
            let (kubernetes, revision) = text.strip_prefix('v').unwrap_or(text).split_once("+rke2r")?;
            let number = |part: &str| part.parse().ok().filter(|number: &u32| number.to_string() == part);
            let numbers: Vec<u32> = kubernetes.split('.').map(number).collect::<Option<_>>()?;
            let [major, minor, patch] = numbers.try_into().ok()?;
            Some(Self { major, minor, patch, revision: number(revision)? })
        };
        parse(text).ok_or_else(|| {
            let example = parse(&format!("{text}+rke2r1")).unwrap_or(Self::DEFAULT);
            not_a("an RKE2 version", text).hint(format!("write a release in full, such as {example}"))
        })
    }
}

impl Display for Rke2Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { major, minor, patch, revision } = self;
        f.pad(&format!("v{major}.{minor}.{patch}+rke2r{revision}"))
    }
}

impl TryFrom<String> for Rke2Version {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<Rke2Version> for String {
    fn from(version: Rke2Version) -> Self {
        version.to_string()
    }
}
