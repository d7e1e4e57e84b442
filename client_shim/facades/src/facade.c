// One facade. `symbols.h`, which the generator writes, has a line for each of its symbols:
// FORWARD(name) for a function that libcuda.so.1 holds, and REFUSE(name) for any other.
// REFUSAL is the library's status for "not supported".
#include <stddef.h>

#ifndef __x86_64__
#error "facades are written for x86-64"
#endif

// Telewarp's own table in libcuda.so.1. Its identifier is a text of 16 bytes.
struct table {
  size_t bytes;
  void *(*find)(const char *name);
  void (*refuse)(const char *name);
};
int cuGetExportTable(const struct table **table, const void *identifier);

// Null until the library is bound, and for good if the driver in this process is not Telewarp's.
static const struct table *table;

__attribute__((visibility("hidden"))) int refuse(const char *name) {
  if (table) table->refuse(name);
  return REFUSAL;
}

// What a forwarding symbol jumps through. It starts out pointing to code that refuses.
struct slot {
  void *code;
  const char *name;
};
extern struct slot slots[] __attribute__((visibility("hidden")));

// Starts nothing: the driver only looks names up.
__attribute__((constructor)) static void bind(void) {
  if (cuGetExportTable(&table, "telewarp facades") != 0) table = NULL;
  for (struct slot *slot = slots; table && slot->name; slot++) {
    void *code = table->find(slot->name);
    if (code) slot->code = code;
  }
}

// A jump leaves the arguments, whatever they are, where the caller put them.
#define SYMBOL(name) ".globl " #name "\n.type " #name ", @function\n" #name ":\n"
#define REFUSING(name)                                                          \
  ".Lrefuse_" #name ": lea .Lname_" #name "(%rip), %rdi\njmp refuse\n"          \
  ".size " #name ", . - " #name "\n"                                            \
  ".section .rodata\n.Lname_" #name ": .string \"" #name "\"\n"

#define FORWARD(name)                                                           \
  ".text\n" SYMBOL(name) "jmp *.Lslot_" #name "(%rip)\n" REFUSING(name)         \
  ".data\n.Lslot_" #name ": .quad .Lrefuse_" #name ", .Lname_" #name "\n"

// By this section, `telewarp check` tells them from the functions that work.
#define REFUSE(name) ".section telewarp_unsupported, \"ax\"\n" SYMBOL(name) REFUSING(name)

__asm__(".pushsection .data\n.balign 8\nslots:\n"
#include "symbols.h"
        ".data\n.quad 0, 0\n.popsection\n");
