BIN := $(CURDIR)/.env/bin
READY := .env/.ready
export PATH := $(BIN):$(PATH)

.PHONY: env lab test test-full lint

env: $(READY)

$(READY): environment.yml pyproject.toml scripts/make-env.sh
	scripts/make-env.sh
	touch $@

lab: env
	"$(BIN)/conv-explorer" lab notebooks -- $(ARGS)

test: env
	"$(BIN)/python" -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-full: env
	scripts/make-env.sh torchvision
	"$(BIN)/python" -m pip install --quiet --editable ".[tvm,zoo]"
	"$(BIN)/python" -m pytest -m "" $(ARGS)

# "Global" means in .env/bin, beside the node of the dev extra.
.env/.linters: $(READY) Makefile
	npm install --global --prefix "$(CURDIR)/.env" --loglevel error typescript@7.1.2 oxlint@1.99.0
	touch "$@"

lint: env .env/.linters
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/oxlint" conv_explorer
	"$(BIN)/tsc"
