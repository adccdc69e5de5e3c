//! What an operator touches: flags, the config file, the console, HTTP, logs and the demo.

mod servers;
