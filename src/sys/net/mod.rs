//! System calls for the gateway.
