use std::io;

use tickstack_kdb::file::FileError;
use tickstack_kdb::log::side::HeaderError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    #[error("cannot open {file}: {cause}")]
    Header { file: String, cause: HeaderError },
    #[error(
        "{file} is damaged at byte {position}, in data that was already on disk: {cause}. \
         Nothing has been changed; restore the log and its side file from a copy"
    )]
    Damaged { file: String, position: u64, cause: String },
    #[error(
        "{file} holds messages but has no side file. Nothing has been changed; restore the side file, \
         or move the log out of this folder and publish it with `tickstack feed`"
    )]
    NoSideFile { file: String },
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{file}: {cause}")]
    Unfit { file: String, cause: String },
    /// One of the others, from an earlier read of the same files.
    #[error("{0}")]
    Recalled(String),
}

/// Names what was being done to which file.
pub(crate) fn failed<'a>(action: &'static str, file: &'a str) -> impl FnOnce(io::Error) -> StoreError + 'a {
    move |cause| StoreError::Io { action, file: file.into(), cause }
}

pub(crate) fn unfit(file: &str, cause: impl Into<String>) -> StoreError {
    StoreError::Unfit { file: file.into(), cause: cause.into() }
}
