//! The gRPC control protocol.

tonic::include_proto!("tickstack.v1");
