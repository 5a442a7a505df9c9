"""Behind `wispgate serve`: `launch` starts one `service`, or a `supervisor` of several."""
