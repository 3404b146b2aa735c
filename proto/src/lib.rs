//! The gRPC control protocol.
