//! The Kubernetes API, through any server that answers.

use itertools::Itertools;
use rke2w_core::kubernetes::{
    Claim, Discovery, LocalVolume, ObjectRef, Request, Response, UnmanagedPod, Verb, escaped, text_at,
};
use rke2w_core::node::{NodeError, NodeName, Nodes, Target};
use rke2w_core::problem::Problem;
use rke2w_core::state::State;
use serde_json::Value;

use crate::retry::AttemptError;

pub(crate) struct Api<'a> {
    pub nodes: &'a dyn Nodes,
    pub servers: Vec<Target>,
}

impl Api<'_> {
    /// One response for each request. Every request must be safe to repeat.
    pub async fn call(&self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Response>, AttemptError> {
        let requests = requests.into_iter().collect_vec();
        let mut failure = AttemptError::not_yet("the Kubernetes API does not answer");
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        for server in &self.servers {
            match self.nodes.call_api(server, &requests).await {
                Ok(Some(responses)) => return Ok(responses),
                Ok(None) => {}
                Err(error @ NodeError::Unreachable(_)) => failure = error.into(),
                Err(error) => return Err(Problem::from(error).during(&server.name).into()),
            }
        }
        Err(failure)
    }

    /// What each request finds. Any answer but the thing itself or "not found" is a failure, and never an absence.
    pub async fn find(&self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Option<Value>>, AttemptError> {
        let found = |response: Response| match response {
            _ if response.is_success() => Ok(Some(response.json())),
            _ if response.is_not_found() => Ok(None),
            _ => Err(AttemptError::not_yet(response.reason())),
        };
        self.call(requests).await?.into_iter().map(found).collect()
    }

    /// The objects that each request lists.
    pub async fn list(&self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Vec<Value>>, AttemptError> {
        let items = |list: Option<Value>| match list.unwrap_or_default().get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => Vec::new(),
        };
        Ok(self.find(requests).await?.into_iter().map(items).collect())
    }

    /// The kinds of these objects' API versions and, for a version that is not served, of its group's preferred one.
    pub async fn discover(&self, objects: impl IntoIterator<Item = &ObjectRef>) -> Result<Discovery, AttemptError> {
        let mut discovery = Discovery::default();
        let mut add = async |versions: Vec<String>| {
            let listings = self.find(versions.iter().map(|it| Discovery::request(it))).await?;
            let (served, others): (Vec<_>, Vec<_>) =
                versions.into_iter().zip(listings).partition(|(_, it)| it.is_some());
            served.into_iter().for_each(|(version, listing)| discovery.add(&version, &listing.unwrap_or_default()));
            Ok::<_, AttemptError>(others)
        };
        let unserved = add(objects.into_iter().map(ObjectRef::api_version).unique().collect()).await?;
        let groups = unserved.iter().filter_map(|(version, _)| Some(version.split_once('/')?.0)).unique();
        let groups = self.find(groups.map(|group| Verb::Get.at(format!("/apis/{}", escaped(group))))).await?;
        add(groups.iter().flatten().map(|it| text_at(it, "/preferredVersion/groupVersion").to_owned()).collect())
            .await?;
        Ok(discovery)
    }

    /// Each object, if it exists. `verb` says how much of it to get.
    pub async fn get(
        &self,
        discovery: &Discovery,
        objects: &[&ObjectRef],
        verb: Verb,
    ) -> Result<Vec<Option<Value>>, AttemptError> {
        let paths = objects.iter().map(|it| Some(discovery.any_version(it)?.path_of(&it.id))).collect_vec();
        let mut found = self.find(paths.iter().flatten().map(|path| verb.clone().at(path))).await?.into_iter();
        Ok(paths.iter().map(|path| path.as_ref().and_then(|_| found.next()?)).collect())
    }

    pub async fn unmanaged_pods(&self, nodes: &[&NodeName]) -> Result<Vec<UnmanagedPod>, AttemptError> {
        let lists = self.list(nodes.iter().map(|node| UnmanagedPod::request(node))).await?;
        let pods = nodes
            .iter()
            .zip(&lists)
            .flat_map(|(node, pods)| pods.iter().filter_map(|pod| UnmanagedPod::read(pod, node)));
        Ok(pods.collect())
    }

    pub async fn local_volumes(&self, state: &State) -> Result<Vec<LocalVolume>, AttemptError> {
        let volumes = self.list([LocalVolume::request()]).await?.concat();
        Ok(volumes.iter().filter_map(|it| LocalVolume::read(it, |node| state.nodes.contains_key(node))).collect())
    }

    pub async fn claims(&self) -> Result<Vec<Claim>, AttemptError> {
        Ok(self.list([Claim::request()]).await?.concat().iter().map(Claim::read).collect())
    }
}
