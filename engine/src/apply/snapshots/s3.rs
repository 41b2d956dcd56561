//! Uses a bucket straight from this computer.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use rusty_s3::actions::{ListObjectsV2, ListObjectsV2Response};
use rusty_s3::{Credentials, S3Action as _, UrlStyle};
use url::Url;

use crate::apply::progress::Note;
use crate::apply::wait::{Setback, until};
use crate::cloud::{Credential, Trust};
use crate::node::SnapshotFile;
use crate::problem::Problem;
use crate::render::snapshots::Bucket;
use crate::secret::Secret;

/// What an S3 service with no regions expects.
const DEFAULT_REGION: &str = "us-east-1";
/// Long enough for a clock that is somewhat behind.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// Somebody is waiting at a prompt.
const PATIENCE: Duration = Duration::from_secs(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Of 1,000 objects each.
const MOST_PAGES: usize = 200;
/// A full page takes about half of one, and the state of a thousand nodes about one.
const LARGEST_REPLY_MIB: usize = 8;
const QUOTED_CHARACTERS: usize = 200;

#[async_trait(?Send)]
pub trait Buckets: Send + Sync {
    /// All objects right inside a folder, or an error: never some of them.
    async fn list(&self, bucket: &Bucket, folder: &str, key: &Credential) -> Result<Vec<SnapshotFile>, Problem>;
}

#[async_trait(?Send)]
pub trait Objects {
    async fn get(&self, bucket: &Bucket, name: &str, key: &Credential) -> Result<Option<Vec<u8>>, Problem>;
    async fn put(&self, bucket: &Bucket, name: &str, contents: Vec<u8>, key: &Credential) -> Result<(), Problem>;
}

pub struct S3;

#[async_trait(?Send)]
impl Objects for S3 {
    async fn get(&self, bucket: &Bucket, name: &str, key: &Credential) -> Result<Option<Vec<u8>>, Problem> {
        let (client, bucket) = open(bucket)?;
        let signed =
            bucket.get_object(Some(&Credentials::new(&key.id, key.secret.expose())), name).sign(SIGNATURE_LIFE);
        until(PATIENCE, Note::SILENT, async || match exchange(client.get(signed.clone()), &signed).await? {
            Reply { status: StatusCode::NOT_FOUND, .. } => Ok(None),
            reply => reply.accepted("read").map(Some),
        })
        .await
    }

    async fn put(&self, bucket: &Bucket, name: &str, contents: Vec<u8>, key: &Credential) -> Result<(), Problem> {
        let (client, bucket) = open(bucket)?;
        let signed =
            bucket.put_object(Some(&Credentials::new(&key.id, key.secret.expose())), name).sign(SIGNATURE_LIFE);
        until(PATIENCE, Note::SILENT, async || {
            exchange(client.put(signed.clone()).body(contents.clone()), &signed).await?.accepted("write to").map(drop)
        })
        .await
    }
}

#[async_trait(?Send)]
impl Buckets for S3 {
    async fn list(&self, bucket: &Bucket, folder: &str, key: &Credential) -> Result<Vec<SnapshotFile>, Problem> {
        let (client, bucket) = open(bucket)?;
        let (key, prefix) = (Credentials::new(&key.id, key.secret.expose()), format!("{folder}/"));

        let mut first = bucket.list_objects_v2(Some(&key));
        first.with_prefix(prefix.clone());
        // RKE2 keeps notes in a folder below.
        first.with_delimiter("/");
        let (mut request, mut files) = (first.clone(), Vec::new());
        for _ in 0..MOST_PAGES {
            let page =
                until(PATIENCE, Note::SILENT, async || page(&client, request.sign(SIGNATURE_LIFE)).await).await?;
            files.extend(page.contents.into_iter().filter_map(|object| {
                let name = object.key.strip_prefix(&prefix).filter(|name| !name.is_empty())?.to_owned();
                let written = object.last_modified.and_then(|time| time.parse().ok()).unwrap_or(Timestamp::UNIX_EPOCH);
                Some(SnapshotFile { name, size: object.size.unwrap_or_default(), written })
            }));
            let Some(token) = page.next_continuation_token else { return Ok(files) };
            request = first.clone();
            request.with_continuation_token(token);
        }
        Err(Problem::new(format!("its listing goes on for more than {MOST_PAGES} pages"))
            .hint("give the cluster a folder of its own, with `etcd_snapshots.s3.folder`"))
    }
}

fn open(bucket: &Bucket) -> Result<(Client, rusty_s3::Bucket), Problem> {
    let client = client(&bucket.trust).map_err(|error| Problem::new(error).during("cannot set TLS up"))?;
    let endpoint = bucket.endpoint.clone().ok_or_else(|| Problem::new("it is not made yet"))?;
    let style = if bucket.path_style == Some(false) { UrlStyle::VirtualHost } else { UrlStyle::Path };
    let region = bucket.region.clone().unwrap_or_else(|| DEFAULT_REGION.to_owned());
    Ok((client, rusty_s3::Bucket::new(endpoint, style, bucket.name.clone(), region).map_err(Problem::new)?))
}

fn client(trust: &Trust) -> reqwest::Result<Client> {
    let authorities = Certificate::from_pem_bundle(trust.ca_certificates.as_deref().unwrap_or_default().as_bytes())?;
    let client = crate::provider::client().tls_certs_merge(authorities).tls_danger_accept_invalid_certs(trust.insecure);
    client.redirect(redirect::Policy::none()).timeout(PAGE_TIMEOUT).build()
}

async fn page(client: &Client, signed: Url) -> Result<ListObjectsV2Response, Setback> {
    let reply = exchange(client.get(signed.clone()), &signed).await?;
    let service = reply.service.clone();
    ListObjectsV2::parse_response(&String::from_utf8_lossy(&reply.accepted("list")?))
        .map_err(|error| Problem::new(format!("{service} sent no listing: {error}")).into())
}

struct Reply {
    service: String,
    status: StatusCode,
    body: Vec<u8>,
}

fn passing(problem: Problem) -> Setback {
    Setback::Passing { problem, pause: None }
}

async fn exchange(request: RequestBuilder, signed: &Url) -> Result<Reply, Setback> {
    // The signature is as good as the key for this request, and a service may quote it.
    signed.query_pairs().filter(|(name, _)| name == "X-Amz-Signature").for_each(|(_, it)| drop(Secret::new(it)));
    let service = signed.origin().ascii_serialization();
    let unreachable = |error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        passing(
            Problem::new(format!("{service}: {cause}")).hint("check that this computer reaches it, and trusts its CA"),
        )
    };

    let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY_MIB << 20 {
            return Err(Problem::new(format!("{service} sent more than {LARGEST_REPLY_MIB} MiB")).into());
        }
    }
    Ok(Reply { service, status: response.status(), body })
}

impl Reply {
    /// `verb` is what the key was to do with the bucket.
    fn accepted(self, verb: &str) -> Result<Vec<u8>, Setback> {
        let Self { service, status, body } = self;
        if status == StatusCode::OK {
            return Ok(body);
        }
        let refusal = Problem::new(format!("{service} answered {status}"));
        let refusal =
            refusal.evidence(String::from_utf8_lossy(&body).chars().take(QUOTED_CHARACTERS).collect::<String>());
        Err(match status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            true => passing(refusal.hint("try again later")),
            false => refusal
                .hint(format!("check that the key may {verb} the bucket, its `region`, and this computer's clock"))
                .into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use axum::extract::Query;
    use tokio::net::TcpListener;

    use super::*;

    /// A stand-in for S3 with a page for each object. The folder `torn` loses its second page.
    async fn listing(Query(query): Query<BTreeMap<String, String>>) -> (StatusCode, String) {
        let prefix = &query["prefix"];
        let is_second = query.get("continuation-token").is_some_and(|token| token == "a+b/=");
        if !query["X-Amz-Credential"].starts_with("reader/")
            || query["delimiter"] != "/"
            || (is_second && prefix == "torn/")
        {
            let quoted = &query["X-Amz-Signature"];
            return (StatusCode::FORBIDDEN, format!("<Error><Code>AccessDenied</Code>{quoted}</Error>"));
        }
        let (name, more) = match is_second {
            false => ("one", "<IsTruncated>true</IsTruncated><NextContinuationToken>a+b/=</NextContinuationToken>"),
            true => ("two", "<IsTruncated>false</IsTruncated>"),
        };
        let object =
            format!("<Key>{prefix}{name}</Key><LastModified>1970-01-01T00:01:00.000Z</LastModified><Size>7</Size>");
        let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
        (
            StatusCode::OK,
            format!("<ListBucketResult xmlns=\"{namespace}\">{more}<Contents>{object}</Contents></ListBucketResult>"),
        )
    }

    async fn list(folder: &str) -> Result<Vec<SnapshotFile>, Problem> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap()).parse().ok();
        let service = axum::Router::new().route("/store/", axum::routing::get(listing));
        tokio::spawn(axum::serve(listener, service).into_future());
        let bucket = Bucket { endpoint, name: "store".into(), region: None, path_style: None, trust: Trust::default() };
        S3.list(&bucket, folder, &Credential { id: "reader".into(), secret: Secret::new("its-secret") }).await
    }

    #[tokio::test]
    async fn reads_every_page() {
        let file =
            |name: &str| SnapshotFile { name: name.into(), size: 7, written: Timestamp::from_second(60).unwrap() };
        assert_eq!(list("my clusters/demo").await.unwrap(), [file("one"), file("two")]);
    }

    #[tokio::test]
    async fn a_page_that_fails_is_not_a_shorter_list() {
        let problem = list("torn").await.unwrap_err();
        assert!(problem.message.ends_with("answered 403 Forbidden"), "{problem}");
        assert_eq!(crate::secret::mask(&problem.evidence.unwrap()), "<Error><Code>AccessDenied</Code><secret></Error>");
    }
}
