//! What to do next, for the causes that any command can meet.

/// It goes by the message, since a cause may have come from a server as text.
pub fn after(message: &str) -> Option<String> {
    if message.contains("\nhint: ") {
        None
    } else if message.contains("No such file or directory") {
        let folder = std::env::current_dir().ok()?;
        Some(format!("check the path; one that is not absolute starts from {}", folder.display()))
    } else if message.contains("access: user ") {
        Some("log in as a user who may (TICKSTACK_USER, TICKSTACK_PASSWORD), or grant it in spec.credentials".into())
    } else if message.contains("unavailable: ") && !message.contains("tickstack status") {
        Some("`tickstack status` shows which process is down, and why".into())
    } else {
        None
    }
}
