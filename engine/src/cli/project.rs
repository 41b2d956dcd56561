//! What every command starts from: `cluster.yaml` and its provider.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::Computer;
use super::terminal;
use crate::apply::Operator;
use crate::node::ssh::Ssh;
use crate::plan::{self, Observation, Plan, Scope};
use crate::problem::{Findings, Problem};
use crate::provider::{LoginOptions, Provider};
use crate::spec::{self, Cluster};
use crate::state::FileStore;

#[derive(clap::Args)]
pub struct Source {
    /// The cluster's file
    #[arg(short, long, global = true, default_value = "cluster.yaml", value_name = "FILE")]
    file: PathBuf,
    /// infomaniak, ovh, openstack, or a path to a .wasm [default: the file's `provider`]
    #[arg(long, global = true, value_name = "NAME")]
    provider: Option<String>,
    /// The entry of clouds.yaml to log in with
    #[arg(long, global = true, value_name = "NAME")]
    cloud: Option<String>,
    /// A downloaded RC file or clouds.yaml to log in with; it is read, never run
    #[arg(long, global = true, value_name = "FILE")]
    credentials: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Reach {
    /// Handle the cloud's resources only, and make no SSH connection
    #[arg(long)]
    machines_only: bool,
}

impl Reach {
    pub fn scope(&self) -> Scope {
        if self.machines_only { Scope::MachinesOnly } else { Scope::Cluster }
    }
}

pub struct Project<'a> {
    source: &'a Source,
    pub cluster: Cluster,
    pub provider: Arc<Provider>,
    findings: Findings,
}

impl<'a> Project<'a> {
    pub fn load(source: &'a Source) -> Result<Self, Findings> {
        let mut findings = Findings::default();
        let Some(cluster) = spec::load(&source.file, &Computer, &mut findings) else { return Err(findings) };
        let provider = match (&source.provider, &cluster.provider) {
            (Some(flag), _) => Provider::load(flag, Path::new("")),
            (None, Some(written)) => {
                Provider::load(written, Path::new("")).map_err(|problem| problem.at(cluster.origin.place("provider")))
            }
            (None, None) => Err(Problem::new(format!("{} names no provider", source.file.display()))
                .hint("add `provider: infomaniak`, `ovh` or `openstack` to it, or pass --provider")),
        }?;
        Ok(Self { source, cluster, provider: Arc::new(provider), findings })
    }

    pub fn plan_offline(&self, scope: Scope) -> Result<Plan, Findings> {
        plan::plan(&self.cluster, &*self.provider, None, None, &Observation::default(), scope, self.findings.clone())
    }

    pub fn store(&self) -> Result<FileStore, Problem> {
        FileStore::beside(self.source.folder(), &self.cluster.name, |key| {
            terminal::tell(&format!(
                "The state is encrypted with a new key in {}.\nKeep a copy elsewhere: without it, rke2w cannot change or destroy the cluster.\n",
                key.display()
            ));
        })
    }

    pub async fn log_in(&self, store: FileStore, scope: Scope) -> Result<Operator, Problem> {
        let options = LoginOptions {
            cloud: self.source.cloud.clone(),
            credentials_file: self.source.credentials.clone(),
            region: self.cluster.region.clone(),
            allow_hosts: self.cluster.allow_hosts.clone(),
            prompt: std::io::stdin().is_terminal(),
        };
        Ok(Operator {
            cluster: self.cluster.clone(),
            findings: self.findings.clone(),
            scope,
            provider: self.provider.name().to_owned(),
            knowledge: self.provider.clone(),
            cloud: Arc::new(self.provider.connect(options).await?),
            supplied_credential: None,
            dial: Box::new(|key| Ok(Arc::new(Ssh::new(key)?))),
            store: Arc::new(store),
            kubeconfig: self.source.folder().join(format!("{}.rke2.yaml", self.cluster.name)),
        })
    }

    /// Logs in for a command that configures nodes, and so needs the user's own secrets too.
    pub async fn operator(&self, store: FileStore, scope: Scope) -> Result<Operator, Problem> {
        let supplied_credential =
            self.cluster.cloud_credential.as_ref().map(|written| written.read(&Computer)).transpose()?;
        Ok(Operator { supplied_credential, ..self.log_in(store, scope).await? })
    }
}

impl Source {
    pub fn file(&self) -> &Path {
        &self.file
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}
