//! `rke2w rotate`

use rke2w_core::ops::rotate_certificates::RotateCertificates;
use rke2w_core::ops::rotate_credentials::RotateCredentials;
use rke2w_core::ops::rotate_encryption_key::RotateEncryptionKey;
use rke2w_core::ops::rotate_ssh_key::RotateSshKey;
use rke2w_core::ops::rotate_token::RotateToken;
use rke2w_core::problem::Findings;

use super::operations::Flags;
use crate::Common;

#[derive(clap::Args)]
pub struct Args {
    secret: Secret,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Secret {
    /// The servers' token, which encrypts the cluster's keys
    Token,
    /// The cloud credential and the S3 key, which then belong to this login
    Credentials,
    /// RKE2's certificates on every node, expired or not
    Certificates,
    /// The key that Secrets are encrypted with
    EncryptionKey,
    /// rke2w's own SSH key
    SshKey,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let request = match args.secret {
        Secret::Token => RotateToken.into(),
        Secret::Credentials => RotateCredentials.into(),
        Secret::Certificates => RotateCertificates.into(),
        Secret::EncryptionKey => RotateEncryptionKey.into(),
        Secret::SshKey => RotateSshKey.into(),
    };
    let session = args.flags.open_session(common).await?;
    args.flags.run(&session, request, "The rotation is done", common).await
}
