"""Reports. `tables`, `formats`, `figures` and `page` serve any report, and the other modules an evaluation's."""
