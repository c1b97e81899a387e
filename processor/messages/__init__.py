"""What travels on the topics. Each type is defined once here; `schemas/` is generated from them."""
