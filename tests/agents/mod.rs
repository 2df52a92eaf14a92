//! Agents and roles.
