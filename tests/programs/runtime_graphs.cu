// Graphs through NVIDIA's runtime: what needs compiled kernels, or the runtime's own conversions.
#include <vector>

#include "check.cuh"

__global__ void add_to(int *word, int amount) { *word += amount; }

__global__ void halve_or_triple(int *state, cudaGraphConditionalHandle again) {
  state[0] = state[0] % 2 ? 3 * state[0] + 1 : state[0] / 2;
  state[1]++;
  cudaGraphSetConditional(again, state[0] != 1);
}

bool a_kernel_ends_a_loop() {
  int *state, host[2] = {6, 0};
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaGraphNode_t node;
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  CUDA(cudaMalloc(&state, sizeof host));
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaGraphCreate(&graph, 0));
  CUDA(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1,
                                        cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
  CUDA(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  CUDA(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                     cudaStreamCaptureModeGlobal));
  halve_or_triple<<<1, 1, 0, stream>>>(state, loop.conditional.handle);
  CUDA(cudaStreamEndCapture(stream, nullptr));
  CUDA(cudaGraphInstantiate(&replay, graph, 0));
  for (int start : {6, 7}) {
    host[0] = start, host[1] = 0;
    CUDA(cudaMemcpy(state, host, sizeof host, cudaMemcpyHostToDevice));
    CUDA(cudaGraphLaunch(replay, stream));
    CUDA(cudaMemcpy(host, state, sizeof host, cudaMemcpyDeviceToHost));
    EXPECT(host[0] == 1 && host[1] == (start == 6 ? 8 : 16));
  }
  return true;
}

bool captured_nodes_can_be_read_and_changed() {
  int *result, *scratch, amount = 7;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CUDA(cudaMallocHost(&result, sizeof(int)));
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CUDA(cudaMallocAsync(&scratch, sizeof(int), stream));
  CUDA(cudaMemsetAsync(scratch, 0, sizeof(int), stream));
  add_to<<<1, 1, 0, stream>>>(scratch, 5);
  CUDA(cudaMemcpyAsync(result, scratch, sizeof(int), cudaMemcpyDeviceToHost, stream));
  CUDA(cudaFreeAsync(scratch, stream));
  CUDA(cudaStreamEndCapture(stream, &graph));

  size_t count = 8;
  std::vector<cudaGraphNode_t> nodes(count);
  cudaKernelNodeParams launch;
  cudaMemcpy3DParms copy;
  CUDA(cudaGraphGetNodes(graph, nodes.data(), &count));
  EXPECT(count == 5);
  CUDA(cudaGraphKernelNodeGetParams(nodes[2], &launch));
  CUDA(cudaGraphMemcpyNodeGetParams(nodes[3], &copy));
  EXPECT(launch.func == (void *)add_to && copy.dstPtr.ptr == result && copy.extent.width == 4);
  CUDA(cudaGraphInstantiate(&replay, graph, 0));
  void *arguments[] = {launch.kernelParams[0], &amount};
  launch.kernelParams = arguments;
  for (int wanted : {5, 7}) {
    CUDA(cudaGraphLaunch(replay, stream));
    CUDA(cudaGraphExecKernelNodeSetParams(replay, nodes[2], &launch));
    CUDA(cudaStreamSynchronize(stream));
    EXPECT(*result == wanted);
  }
  return true;
}

bool each_launch_sees_managed_memory() {
  int *shared;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CUDA(cudaMallocManaged(&shared, sizeof(int)));
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add_to<<<1, 1, 0, stream>>>(shared, 1);
  CUDA(cudaLaunchHostFunc(stream, [](void *word) { *(int *)word *= 10; }, shared));
  add_to<<<1, 1, 0, stream>>>(shared, 2);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&replay, graph, 0));
  for (int round = 1; round <= 2; round++) {
    *shared = round;
    CUDA(cudaGraphLaunch(replay, stream));
    CUDA(cudaStreamSynchronize(stream));
    EXPECT(*shared == 10 * round + 12);
  }
  return true;
}

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {CASE(a_kernel_ends_a_loop), CASE(captured_nodes_can_be_read_and_changed),
                    CASE(each_launch_sees_managed_memory)});
}
