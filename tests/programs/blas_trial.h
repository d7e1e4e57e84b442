// One trial of a cuBLAS routine: its choices, and how it is called.
//
// A case runs once for every combination of what it `choose`s. Sizes, padding, the pointer mode,
// the `_64` form, the kind of memory and graph capture are drawn from a seeded generator.
#pragma once
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

using std::to_string;

struct Failure {
  std::string text;
};

#define EXPECT(condition) expect(condition, __FILE__, __LINE__, #condition " is false")
#define GIVES(wanted, call) gives(wanted, call, __FILE__, __LINE__)
#define OK(call) GIVES(0, call)

inline void expect(bool holds, const char *file, int line, const std::string &otherwise) {
  if (!holds) throw Failure{std::string(file) + ":" + to_string(line) + ": " + otherwise};
}

inline void gives(int wanted, int got, const char *file, int line) {
  expect(got == wanted, file, line, "status " + to_string(got) + ", not " + to_string(wanted));
}

enum class Memory { Device, Managed, Mapped, Host };

inline cublasHandle_t handle;
inline cudaStream_t stream;
inline std::mt19937 generator;

inline struct Trial {
  cudaDataType type;
  Memory memory;
  bool device_scalars, wide, captured;
  // What has been chosen and drawn, for the report of a failure.
  std::string story;
  // An odometer over the choices: each one's value and number of values.
  std::vector<std::pair<int, int>> choices;
  size_t chosen;
  // The checked arguments seen in this call, and which of them is to be wrong.
  int arguments, spoiled;
} trial;

inline int draw(int count) { return generator() % count; }

inline int noted(const char *name, int value) {
  trial.story += std::string(" ") + name + "=" + to_string(value);
  return value;
}

inline int choose(const char *name, int count) {
  if (trial.chosen == trial.choices.size()) trial.choices.emplace_back(0, count);
  return noted(name, trial.choices[trial.chosen++].first);
}

// Moves on to the next combination, or returns false after the last.
inline bool advance_choices() {
  auto &choices = trial.choices;
  while (!choices.empty() && ++choices.back().first == choices.back().second) choices.pop_back();
  return !choices.empty();
}

inline auto any_operation() { return cublasOperation_t(choose("op", 3)); }
inline auto any_fill() { return cublasFillMode_t(choose("fill", 2)); }
inline auto any_side() { return cublasSideMode_t(choose("side", 2)); }
inline auto any_diagonal() { return cublasDiagType_t(choose("diagonal", 2)); }

inline int any_size() {
  const int sizes[] = {1, 2, 3, 5, 7, 8, 11, 13};
  return noted("size", sizes[draw(std::size(sizes))]);
}

// An argument that cuBLAS documents a check of. `call` first tries the wrong value.
inline int checked(int right, int wrong) {
  return trial.arguments++ == trial.spoiled ? wrong : right;
}
inline int dim(int size) { return checked(size, -1); }
template <class Enum> Enum flag(Enum value) { return Enum(checked(value, 9)); }

// The graph of what `enqueue` gives the stream.
inline cudaGraph_t capture(const std::function<void()> &enqueue) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  try {
    enqueue();
  } catch (const Failure &) {
    cudaStreamEndCapture(stream, &graph);
    throw;
  }
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

// Calls a routine with each checked argument wrong in turn, which must be refused and change
// nothing, and then as it should be.
inline void call(const std::function<cublasStatus_t()> &routine, const char *file, int line) {
  auto attempts = [&] {
    for (trial.spoiled = 0;; trial.spoiled++) {
      trial.arguments = 0;
      cublasStatus_t status = routine();
      if (trial.arguments <= trial.spoiled) return gives(CUBLAS_STATUS_SUCCESS, status, file, line);
      expect(status == CUBLAS_STATUS_INVALID_VALUE, file, line,
             "status " + to_string(status) + " for wrong argument " + to_string(trial.spoiled));
    }
  };
  if (!trial.captured) return attempts();
  cudaGraph_t graph = capture(attempts);
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaGraphExecDestroy(executable));
  OK(cudaGraphDestroy(graph));
}

// The forms of one routine, and the routine of the trial's type among two or four.
#define NARROW(name, ...) cublas##name(handle, __VA_ARGS__)
#define EITHER(name, ...) \
  (trial.wide ? cublas##name##_64(handle, __VA_ARGS__) : cublas##name(handle, __VA_ARGS__))
#define BY_PRECISION(form, one, two, ...) \
  (is_single(trial.type) ? form(one, __VA_ARGS__) : form(two, __VA_ARGS__))
#define BY_TYPE(form, s, d, c, z, ...)                            \
  (is_complex(trial.type) ? BY_PRECISION(form, c, z, __VA_ARGS__) \
                          : BY_PRECISION(form, s, d, __VA_ARGS__))

#define CALL(routine) call([&] { return routine; }, __FILE__, __LINE__)
#define CALL1(name, ...) CALL(EITHER(name, __VA_ARGS__))
#define CALL2(one, two, ...) CALL(BY_PRECISION(EITHER, one, two, __VA_ARGS__))
#define CALL4(s, d, c, z, ...) CALL(BY_TYPE(EITHER, s, d, c, z, __VA_ARGS__))
#define SDCZ(stem, ...) CALL4(S##stem, D##stem, C##stem, Z##stem, __VA_ARGS__)
#define SDCZ_NARROW(stem, ...) \
  CALL(BY_TYPE(NARROW, S##stem, D##stem, C##stem, Z##stem, __VA_ARGS__))

inline bool is_complex(cudaDataType type) { return type == CUDA_C_32F || type == CUDA_C_64F; }
inline bool is_single(cudaDataType type) { return type == CUDA_R_32F || type == CUDA_C_32F; }
inline cudaDataType real_type() { return is_single(trial.type) ? CUDA_R_32F : CUDA_R_64F; }
