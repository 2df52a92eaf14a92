//! Workspace copies, collection and protected roots.
