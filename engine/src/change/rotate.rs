//! `rke2w rotate`

use rke2w_core::ops::rotate_certificates::RotateCertificates;
use rke2w_core::ops::rotate_credentials::RotateCredentials;
use rke2w_core::ops::rotate_encryption_key::RotateEncryptionKey;
use rke2w_core::ops::rotate_ssh_key::RotateSshKey;
use rke2w_core::ops::rotate_token::RotateToken;
use rke2w_core::ops::{Request, Start};
use rke2w_core::problem::Findings;

use super::operations::Flags;
use crate::Common;
use crate::project::Project;

#[derive(clap::Args)]
pub struct Args {
    secret: Secret,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Secret {
    /// The server token, which encrypts the cluster's keys in etcd
    Token,
    /// The cloud credential and the S3 key. The new ones belong to the user who runs this command
    Credentials,
    /// RKE2's certificates on every node, expired or not
    Certificates,
    /// The key that encrypts Secrets at rest
    EncryptionKey,
    /// The SSH key with which rke2w logs in to the nodes
    SshKey,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let request: Request = match args.secret {
        Secret::Token => RotateToken.into(),
        Secret::Credentials => RotateCredentials.into(),
        Secret::Certificates => RotateCertificates.into(),
        Secret::EncryptionKey => RotateEncryptionKey.into(),
        Secret::SshKey => RotateSshKey.into(),
    };
    let session = match request.operation().is_some_and(Start::needs_applied_file) {
        true => Project::load(&common.source)?.session_with_secrets(args.flags.options()).await?,
        false => args.flags.open_session(common).await?,
    };
    args.flags.run(&session, request, "The rotation is done", common).await
}
