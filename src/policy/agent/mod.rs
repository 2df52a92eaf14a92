//! Agent profiles: everything we know about an agent, as data.
