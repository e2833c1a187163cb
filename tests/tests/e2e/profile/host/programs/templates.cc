// Sleeps once under each of three functions whose names are hard to demangle.
#include <unistd.h>

#include <utility>

template <class T> struct Box {};
template <int Depth> struct Nested { using Type = Box<typename Nested<Depth - 1>::Type>; };
template <> struct Nested<0> { using Type = int; };

template <class T> void nested(T) { usleep(20000); }

struct Item {
    Item() = default;
    Item(Item &&) { usleep(20000); }
    Item &operator=(Item &&) = default;
};

int main() {
    nested(Nested<20>::Type{});
    nested(Nested<40>::Type{});
    Item first, second;
    std::swap(first, second);
}
