// Operands of any type and storage, filled at random, and the comparison of what they come to hold.
//
// Padding and unused triangles hold numbers too, which must be neither used nor changed. An operand
// in device memory ends where its mapping does, so a routine that claims one byte more fails.
#pragma once
#include <algorithm>
#include <cstring>

#include "blas_reference.h"
#include "blas_trial.h"

// How numbers of one type are stored, and how far a result may be off, relative to the largest.
struct Format {
  size_t size;
  double tolerance;
  void (*store)(void *, Number);
  Number (*load)(const void *);
};

template <class T, class Through = T> Format real_format(double tolerance) {
  return {sizeof(T), tolerance, [](void *to, Number x) { *(T *)to = T(Through(x.real())); },
          [](const void *from) { return Number(Through(*(const T *)from)); }};
}

template <class T> Format complex_format(double tolerance) {
  return {sizeof(T), tolerance, [](void *to, Number x) { *(T *)to = T(x); },
          [](const void *from) { return Number(*(const T *)from); }};
}

inline Format format_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_8I: return real_format<int8_t>(0);
    case CUDA_R_32I: return real_format<int32_t>(0);
    case CUDA_R_64I: return real_format<int64_t>(0);
    case CUDA_R_16F: return real_format<__half, float>(4e-3);
    case CUDA_R_16BF: return real_format<__nv_bfloat16, float>(8e-3);
    case CUDA_R_32F: return real_format<float>(2e-5);
    case CUDA_R_64F: return real_format<double>(1e-12);
    case CUDA_C_32F: return complex_format<std::complex<float>>(2e-5);
    case CUDA_C_64F: return complex_format<std::complex<double>>(1e-12);
    default: throw Failure{"no format for type " + to_string(type)};
  }
}

inline Number any_number(cudaDataType type) {
  if (type == CUDA_R_8I || type == CUDA_R_32I || type == CUDA_R_64I) return draw(256) - 128;
  std::uniform_real_distribution<double> part(-1, 1);
  return {part(generator), part(generator)};
}

#define CHECK_CLOSE(got, wanted, type) check_close(got, wanted, type, __FILE__, __LINE__)

inline void check_close(const Matrix &got, const Matrix &wanted, cudaDataType type,
                        const char *file, int line) {
  double largest = 1;
  for (Number x : wanted.numbers) largest = std::max(largest, abs(x));
  for (int j = 0; j < wanted.columns; j++)
    for (int i = 0; i < wanted.rows; i++) {
      Number x = got(i, j), y = wanted(i, j);
      if (abs(x - y) <= format_of(type).tolerance * largest) continue;
      char text[200];
      snprintf(text, sizeof text, "element (%d, %d) is %.14g%+.14gi, not %.14g%+.14gi", i, j,
               x.real(), x.imag(), y.real(), y.imag());
      expect(false, file, line, text);
    }
}

// Where each element of a matrix or vector lies. `step` is its leading dimension or increment.
struct Layout {
  static constexpr int ABSENT = -1;
  int rows, columns, length, step, wrong_step;
  std::function<int(int, int)> place;
};

inline int any_padding() { return noted("padding", draw(3) * 3); }

inline Layout strided(int n, int increment) {
  int first = increment < 0 ? (1 - n) * increment : 0;
  return {n, 1, 1 + (n - 1) * abs(increment), increment, 0,
          [=](int i, int) { return first + i * increment; }};
}
inline Layout forwards(int n) { return strided(n, noted("increment", 1 + draw(3))); }
inline Layout either_way(int n) {
  return strided(n, noted("increment", (1 + draw(3)) * (draw(2) ? 1 : -1)));
}

inline Layout general(int rows, int columns, int padding = any_padding()) {
  int ld = rows + padding;
  return {rows, columns, (columns - 1) * ld + rows, ld, rows - 1,
          [=](int i, int j) { return i + j * ld; }};
}

// A matrix that has the given shape once `op` is applied.
inline Layout before(cublasOperation_t op, int rows, int columns) {
  return op == CUBLAS_OP_N ? general(rows, columns) : general(columns, rows);
}

inline Layout banded(int rows, int columns, int below, int above) {
  int height = below + above + 1, ld = height + any_padding();
  return {rows, columns, (columns - 1) * ld + height, ld, height - 1, [=](int i, int j) {
            return i - j > below || j - i > above ? Layout::ABSENT : above + i - j + j * ld;
          }};
}

inline Layout banded(cublasFillMode_t fill, int n, int k) {
  return fill == CUBLAS_FILL_MODE_LOWER ? banded(n, n, k, 0) : banded(n, n, 0, k);
}

inline Layout only(cublasFillMode_t fill, Layout whole) {
  whole.place = [=, place = whole.place](int i, int j) {
    return (fill == CUBLAS_FILL_MODE_LOWER ? i < j : i > j) ? Layout::ABSENT : place(i, j);
  };
  return whole;
}

inline Layout triangle(cublasFillMode_t fill, int n) { return only(fill, general(n, n)); }

inline Layout packed(cublasFillMode_t fill, int n) {
  auto place = [=](int i, int j) {
    return i + (fill == CUBLAS_FILL_MODE_LOWER ? j * (2 * n - j - 1) : j * (j + 1)) / 2;
  };
  return only(fill, {n, n, n * (n + 1) / 2, 0, 0, place});
}

// Maps granules side by side, with nothing behind them, and returns where each ends.
inline std::vector<char *> map_granules(int count) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t granule;
  CUdeviceptr next;
  OK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  OK(cuMemAddressReserve(&next, (count + 1) * granule, 0, 0, 0));
  std::vector<char *> ends;
  for (int i = 0; i < count; i++, next += granule) {
    CUmemGenericAllocationHandle physical;
    OK(cuMemCreate(&physical, granule, &properties, 0));
    OK(cuMemMap(next, granule, 0, physical, 0));
    OK(cuMemSetAccess(next, granule, &access, 1));
    ends.push_back((char *)next + granule);
  }
  return ends;
}

// Memory of one kind. It converts to any pointer, so one call serves every type.
class Buffer {
 public:
  Buffer(Memory memory, size_t size) : memory(memory), size(size) {
    if (memory == Memory::Device) address = take_end() - size;
    if (memory == Memory::Managed) OK(cudaMallocManaged(&address, size));
    if (memory == Memory::Mapped) OK(cudaHostAlloc(&address, size, cudaHostAllocMapped));
    if (memory == Memory::Host) address = new char[size];
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() {
    if (memory == Memory::Device) spare_ends.push_back(address + size);
    if (memory == Memory::Managed) cudaFree(address);
    if (memory == Memory::Mapped) cudaFreeHost(address);
    if (memory == Memory::Host) delete[] address;
  }
  template <class T> operator T *() const { return (T *)address; }

  void write(const void *bytes) {
    if (memory != Memory::Device) memcpy(address, bytes, size);
    else OK(cudaMemcpyAsync(address, bytes, size, cudaMemcpyHostToDevice, stream));
  }

  // A result in plain host memory must be there when its call returns.
  std::vector<char> read() const {
    std::vector<char> bytes(size);
    if (memory == Memory::Device)
      OK(cudaMemcpyAsync(bytes.data(), address, size, cudaMemcpyDeviceToHost, stream));
    if (memory != Memory::Host) OK(cudaStreamSynchronize(stream));
    if (memory != Memory::Device) memcpy(bytes.data(), address, size);
    return bytes;
  }

 private:
  static inline std::vector<char *> spare_ends;
  Memory memory;
  size_t size;
  char *address;

  static char *take_end() {
    if (!spare_ends.empty()) {
      char *end = spare_ends.back();
      spare_ends.pop_back();
      return end;
    }
    return map_granules(1).back();
  }
};

// How many matrices an operand has, and whether they are named by an array of pointers.
struct Batch {
  int count = 1;
  bool scattered = false;
};

#define HOLDS(operand, ...) (operand).holds(__FILE__, __LINE__, __VA_ARGS__)

class Operand {
 public:
  const Layout layout;
  const cudaDataType type;
  const int stride;

  Operand(Layout layout, cudaDataType type = trial.type, Batch batch = {},
          Memory memory = trial.memory)
      : layout(layout), type(type), stride(layout.length + (batch.count > 1 ? 4 * draw(2) : 0)),
        format(format_of(type)), given(((batch.count - 1) * stride + layout.length) * format.size),
        buffer(memory, given.size()), array(Memory::Device, batch.count * sizeof(void *)) {
    for (size_t at = 0; at < given.size(); at += format.size)
      format.store(&given[at], any_number(type));
    buffer.write(given.data());
    for (int b = 0; b < batch.count; b++) starts.push_back(b * stride);
    if (!batch.scattered) return;
    std::shuffle(starts.begin(), starts.end(), generator);
    std::vector<char *> pointers;
    for (int start : starts) pointers.push_back((char *)buffer + start * format.size);
    array.write(pointers.data());
  }

  template <class T> operator T *() const { return buffer; }
  const Buffer &pointers() const { return array; }
  int step() const { return layout.step; }
  int checked_step() const { return checked(layout.step, layout.wrong_step); }

  // Matrix `b` as it was given, and as it is now. What is not stored is zero.
  Matrix value(int b = 0) const { return decode(given, b); }
  Matrix now(int b = 0) const { return decode(buffer.read(), b); }
  Number number() const { return value()(0); }

  void set(const Matrix &to, int b = 0) {
    each(b, [&](int i, int j, size_t at) { format.store(&given[at], to(i, j)); });
    if (b + 1 == int(starts.size())) buffer.write(given.data());
  }

  // Makes each matrix well conditioned, even with a unit diagonal.
  void condition() {
    for (size_t b = 0; b < starts.size(); b++) {
      Matrix a = value(b);
      auto element = [&](int i, int j) { return a(i, j) / 4.0 + (i == j ? 3.0 : 0.0); };
      set(tabulate(a.rows, a.columns, element), b);
    }
  }

  // Checks that each matrix is as wanted where it is stored, and that nothing else has changed.
  void holds(const char *file, int line, const std::function<Matrix(int)> &wanted) const {
    std::vector<char> bytes = buffer.read(), rest = bytes;
    for (size_t b = 0; b < starts.size(); b++) {
      Matrix whole = wanted(b), stored(layout.rows, layout.columns);
      each(b, [&](int i, int j, size_t at) {
        stored(i, j) = whole(i, j);
        memcpy(&rest[at], &given[at], format.size);
      });
      check_close(decode(bytes, b), stored, type, file, line);
    }
    expect(rest == given, file, line, "memory between the elements changed");
  }
  void holds(const char *file, int line, const Matrix &wanted) const {
    holds(file, line, [&](int) { return wanted; });
  }

 private:
  Format format;
  std::vector<char> given;
  std::vector<int> starts;
  Buffer buffer, array;

  void each(int b, const std::function<void(int, int, size_t)> &visit) const {
    for (int j = 0; j < layout.columns; j++)
      for (int i = 0; i < layout.rows; i++)
        if (int at = layout.place(i, j); at != Layout::ABSENT)
          visit(i, j, (starts[b] + at) * format.size);
  }

  Matrix decode(const std::vector<char> &bytes, int b) const {
    Matrix a(layout.rows, layout.columns);
    each(b, [&](int i, int j, size_t at) { a(i, j) = format.load(&bytes[at]); });
    return a;
  }
};

// An operand that lies where the pointer mode says.
struct Scalar : Operand {
  Scalar(cudaDataType type = trial.type, int count = 1)
      : Operand(strided(count, 1), type, {}, trial.device_scalars ? trial.memory : Memory::Host) {}
};

// A scalar that a routine writes. A call that returns one to the host cannot be captured.
struct Result : Scalar {
  Result(cudaDataType type = trial.type, int count = 1) : Scalar(type, count) {
    trial.captured &= trial.device_scalars;
  }
};
