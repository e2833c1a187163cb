# Builds the scenes' programs in OUT/bin, with no path of this machine in their debug data.
SHARED = ../../tests/e2e/why/host/programs
BIN = $(OUT)/bin
FLAGS = -pthread -ffile-prefix-map=$(CURDIR)=.
vpath %.c $(SHARED)

all: $(addprefix $(BIN)/,backend load pool journal future Shop.class go/shop tokio/shop)

$(BIN)/backend $(BIN)/load: $(BIN)/%: %.c
	cc $(FLAGS) -O1 -o $@ $< -lm
$(BIN)/pool $(BIN)/journal: $(BIN)/%: %.c
	cc $(FLAGS) -g -o $@ $<
$(BIN)/future: future.cc
	c++ $(FLAGS) -O1 -g -o $@ $<
$(BIN)/Shop.class: Shop.java
	javac -d $(BIN) $<
$(BIN)/go/shop: shop.go
	CGO_ENABLED=0 GOCACHE=$(OUT)/go go build -trimpath -o $@ $<
$(BIN)/tokio/shop: $(wildcard tokio/*)
	cargo build --quiet --locked --release --manifest-path tokio/Cargo.toml --target-dir $(OUT)/cargo
	install -D $(OUT)/cargo/release/shop $@
