// Mocha loads this before the tests on fakes, whose programs inherit its environment.

// Node parses these certificates, and all of its own, at each start. No test talks to a server that they vouch for.
delete process.env.NODE_EXTRA_CA_CERTS;
