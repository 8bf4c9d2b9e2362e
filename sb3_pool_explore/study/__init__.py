"""Many runs: their specification, where they run, their statistics and the report."""
