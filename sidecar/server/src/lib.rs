//! What every role shares: accepting, login, limits, metrics and reload.
