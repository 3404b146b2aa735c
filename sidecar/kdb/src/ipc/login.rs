//! The login: `user:password`, a capability byte and a NUL, answered by one byte or by closing the socket.

/// Compression, timestamps and guids; no messages over 2 GB.
pub const CAPABILITY: u8 = 3;
pub(super) const HIGHEST_CAPABILITY: u8 = 6;

/// Has no `Debug`, so that the password cannot reach a log.
pub struct Login<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
    /// The level that both sides share, and the byte that accepts the login.
    pub capability: u8,
}

impl<'a> Login<'a> {
    /// Reads the bytes before the NUL. The oldest clients send no capability.
    pub fn parse(bytes: &'a [u8]) -> Login<'a> {
        let (credentials, capability) = match bytes.split_last() {
            Some((&last, credentials)) if last <= HIGHEST_CAPABILITY => (credentials, last.min(CAPABILITY)),
            _ => (bytes, 0),
        };
        let mut parts = credentials.splitn(2, |&byte| byte == b':');
        Login { user: parts.next().unwrap_or_default(), password: parts.next().unwrap_or_default(), capability }
    }
}

pub fn request(user: &str, password: &str) -> Vec<u8> {
    [user.as_bytes(), b":", password.as_bytes(), &[CAPABILITY, 0]].concat()
}
