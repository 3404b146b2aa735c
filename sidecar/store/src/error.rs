use std::io;

use tickstack_kdb::file::FileError;
use tickstack_kdb::log::side::HeaderError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    #[error("cannot open {file}: {cause}")]
    Header { file: String, cause: HeaderError },
    #[error("{file} is damaged at byte {position}, in data that was already on disk: {cause}")]
    Damaged { file: String, position: u64, cause: String },
    #[error("{file} holds messages but has no side file")]
    NoSideFile { file: String },
    #[error("{file} is missing, although its side file is there")]
    NoLog { file: String },
    #[error("{file}, the open date's log, is missing with its side file, and answers would lack its rows")]
    NoOpenDate { file: String },
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{file}: {cause}")]
    Unfit { file: String, cause: String },
    #[error("the disk is full, and needs {} MiB free", .wanted.div_ceil(1 << 20))]
    NoRoom { wanted: u64 },
    #[error("it takes no rows until its log can be written: {0}")]
    Stalled(String),
    /// One of the others, from an earlier read of the same files.
    #[error("{0}")]
    Recalled(String),
}

impl StoreError {
    /// Whether a [repair](crate::repair) would mend it.
    pub fn is_damage_to_a_log(&self) -> bool {
        use StoreError::*;
        self.is_a_missing_log() || matches!(self, Damaged { .. } | Header { cause: HeaderError::Foreign, .. })
    }

    /// Either of a date's files, or both.
    pub fn is_a_missing_log(&self) -> bool {
        matches!(self, StoreError::NoSideFile { .. } | StoreError::NoLog { .. } | StoreError::NoOpenDate { .. })
    }

    pub fn is_for_lack_of_room(&self) -> bool {
        let is_full = |kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        matches!(self, StoreError::Io { cause, .. } if is_full(cause.kind()))
    }
}

/// Names what was being done to which file.
pub(crate) fn failed<'a>(action: &'static str, file: &'a str) -> impl FnOnce(io::Error) -> StoreError + 'a {
    move |cause| StoreError::Io { action, file: file.into(), cause }
}

pub(crate) fn unfit(file: &str, cause: impl Into<String>) -> StoreError {
    StoreError::Unfit { file: file.into(), cause: cause.into() }
}
