// Graphs that are built node by node.
#include <stdatomic.h>
#include <unistd.h>

#include "driver_graph.h"

static bool edges_decide_the_order(void) {
  EXPECT(set_up());
  CUgraphNode n[4], from[3], to[3];
  for (unsigned i = 0; i < 3; i++) OK(add_mix(&n[i], graph, NULL, i + 1));
  OK(cuGraphAddDependencies(graph, (CUgraphNode[]){n[2], n[0]}, n, NULL, 2));
  EXPECT(digits_of_graph(graph) == 312);
  INVALID(cuGraphAddDependencies(graph, &n[2], &n[0], NULL, 1));
  INVALID(cuGraphAddDependencies(graph, n, n, NULL, 1));
  INVALID(cuGraphAddEmptyNode(&n[3], graph, (CUgraphNode[]){n[0], n[0]}, 2));
  INVALID(cuGraphAddEmptyNode(&n[3], graph, NULL, 1));
  INVALID(cuGraphAddEmptyNode(NULL, graph, NULL, 0));

  size_t count = 3;
  OK(cuGraphGetEdges(graph, from, to, NULL, &count));
  EXPECT(count == 2 && from[0] == n[2] && to[0] == n[0] && to[1] == n[1] && !from[2] && !to[2]);
  OK(cuGraphGetRootNodes(graph, from, &count));
  EXPECT(count == 1 && from[0] == n[2]);
  OK(cuGraphNodeGetDependentNodes(n[0], to, NULL, &count));
  OK(cuGraphNodeGetDependencies(n[0], from, NULL, &count));
  EXPECT(count == 1 && to[0] == n[1] && from[0] == n[2]);

  CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = 1}, data;
  OK(cuGraphAddDependencies(graph, &n[1], &n[2], &early, 1));
  GIVES(CUDA_ERROR_LOSSY_QUERY, cuGraphNodeGetDependencies(n[2], from, NULL, &count));
  OK(cuGraphNodeGetDependencies(n[2], from, &data, &count));
  EXPECT(!memcmp(&data, &early, sizeof data));
  CUDA_GRAPH_INSTANTIATE_PARAMS how = {0};
  INVALID(cuGraphInstantiateWithParams(&replay, graph, &how));
  EXPECT(how.result_out == CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE && how.hErrNode_out);
  INVALID(cuGraphRemoveDependencies(graph, &n[1], &n[2], NULL, 1));
  OK(cuGraphRemoveDependencies(graph, &n[2], &n[0], NULL, 1));
  EXPECT(digits_of_graph(graph) == 123);

  CUgraph owner;
  unsigned id, local;
  unsigned long long tools;
  OK(cuGraphNodeGetContainingGraph(n[2], &owner));
  OK(cuGraphGetId(graph, &id));
  OK(cuGraphNodeGetLocalId(n[2], &local));
  OK(cuGraphNodeGetToolsId(n[2], &tools));
  EXPECT(owner == graph && local == 2 && tools == ((unsigned long long)id << 32 | 2));
  OK(cuGraphDestroyNode(n[1]));
  INVALID(cuGraphDestroyNode(n[1]));
  EXPECT(digits_of_graph(graph) == 13);
  OK(cuGraphDestroy(graph));
  INVALID(cuGraphDestroy(graph));
  INVALID(cuGraphNodeGetLocalId(n[0], &local));
  INVALID(cuGraphCreate(&graph, 1));
  return true;
}

static bool kernel_nodes_change(void) {
  EXPECT(set_up());
  CUgraphNode first, second;
  OK(add_mix(&first, graph, NULL, 1));
  OK(add_mix(&second, graph, &first, 2));
  CUDA_KERNEL_NODE_PARAMS read;
  OK(cuGraphKernelNodeGetParams(second, &read));
  EXPECT(read.func == mix && read.gridDimZ == 1 && *(unsigned *)read.kernelParams[1] == 2);
  read.blockDimX = 4096;
  INVALID(cuGraphKernelNodeSetParams(second, &read));

  CUDA_GRAPH_INSTANTIATE_PARAMS how = {.flags = 2 | 8, .hUploadStream = stream};
  OK(cuGraphInstantiateWithParams(&replay, graph, &how));
  cuuint64_t flags;
  unsigned id, own_id, enabled;
  OK(cuGraphExecGetFlags(replay, &flags));
  OK(cuGraphExecGetId(replay, &own_id));
  OK(cuGraphGetId(graph, &id));
  EXPECT(flags == CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY && id != own_id);
  OK(cuGraphKernelNodeSetParams(second, mixing(words, 3)));
  EXPECT(digits_of(replay) == 12 && digits_of_graph(graph) == 13);

  // The launch before the change is held up until after it.
  OK(cuMemsetD32(words, 0, 1));
  CUstream other;
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuStreamWaitValue32(stream, words + 4, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(cuGraphLaunch(replay, stream));
  OK(cuGraphExecKernelNodeSetParams(replay, first, mixing(words, 4)));
  OK(cuGraphUpload(replay, stream));
  CUstream third;
  OK(cuStreamCreate(&third, CU_STREAM_NON_BLOCKING));
  OK(cuGraphLaunch(replay, third));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(third));
  OK(cuStreamWriteValue32(other, words + 4, 1, 0));
  OK(cuStreamSynchronize(third));
  EXPECT(word_at(words) == 1242);

  OK(cuGraphNodeSetEnabled(replay, first, 0));
  OK(cuGraphNodeGetEnabled(replay, first, &enabled));
  EXPECT(!enabled && digits_of(replay) == 2);
  OK(cuGraphNodeSetEnabled(replay, first, 1));
  EXPECT(digits_of(replay) == 42);

  CUkernelNodeAttrValue value = {.priority = -1};
  OK(cuGraphKernelNodeSetAttribute(first, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
  INVALID(cuGraphKernelNodeSetAttribute(first, (CUkernelNodeAttrID)99, &value));
  OK(cuGraphKernelNodeCopyAttributes(second, first));
  value.priority = 0;
  OK(cuGraphKernelNodeGetAttribute(second, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
  EXPECT(value.priority == -1);
  CUgraphExecUpdateResultInfo why;
  GIVES(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(replay, graph, &why));
  EXPECT(why.result == CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED && why.errorNode == first);
  OK(cuGraphDestroy(graph));
  EXPECT(digits_of(replay) == 42);
  OK(cuGraphExecDestroy(replay));
  INVALID(cuGraphLaunch(replay, stream));
  return true;
}

static void increment(void *word) { ++*(unsigned *)word; }
static void triple(void *word) { *(unsigned *)word *= 3; }

static CUDA_MEMCPY3D copy_of(void *to, void *from) {
  return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = (CUdeviceptr)from,
                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = (CUdeviceptr)to,
                         .WidthInBytes = 4, .Height = 1, .Depth = 1};
}

// Each copy of pageable memory must come between the host functions around it.
static bool copies_fills_and_host_functions_take_turns(void) {
  EXPECT(set_up());
  static unsigned here, result;
  CUgraphNode n[7];
  CUDA_MEMSET_NODE_PARAMS fill = {words + 4, 0, 5, 4, 1, 1}, read_fill;
  CUDA_MEMCPY3D across = copy_of((void *)words, (void *)(words + 4)), read_copy;
  CUDA_MEMCPY3D down = copy_of(&here, (void *)words), up = copy_of((void *)words, &here);
  CUDA_HOST_NODE_PARAMS call = {increment, &here}, read_call;
  OK(cuGraphAddMemsetNode(&n[0], graph, NULL, 0, &fill, context));
  OK(cuGraphAddMemcpyNode(&n[1], graph, &n[0], 1, &across, context));
  OK(cuGraphAddMemcpyNode(&n[2], graph, &n[1], 1, &down, context));
  OK(cuGraphAddHostNode(&n[3], graph, &n[2], 1, &call));
  OK(cuGraphAddMemcpyNode(&n[4], graph, &n[3], 1, &up, context));
  OK(add_mix(&n[5], graph, &n[4], 1));
  OK(cuGraphInstantiate(&replay, graph, 0));
  EXPECT(digits_of(replay) == 61);

  fill.value = 7, call.fn = triple;
  OK(cuGraphExecMemsetNodeSetParams(replay, n[0], &fill, context));
  OK(cuGraphExecHostNodeSetParams(replay, n[3], &call));
  EXPECT(digits_of(replay) == 211);
  down.dstDevice = (CUdeviceptr)&result;
  OK(cuGraphExecMemcpyNodeSetParams(replay, n[2], &down, context));
  EXPECT(digits_of(replay) == 631 && result == 7);
  INVALID(cuGraphExecMemcpyNodeSetParams(replay, n[2], &across, context));
  INVALID(cuGraphExecHostNodeSetParams(replay, n[2], &call));
  INVALID(cuGraphNodeSetEnabled(replay, n[3], 0));

  across.srcDevice = words, across.srcXInBytes = 8, fill.dst = words + 8;
  OK(cuGraphMemsetNodeSetParams(n[0], &fill));
  OK(cuGraphMemcpyNodeSetParams(n[1], &across));
  OK(cuGraphHostNodeSetParams(n[3], &call));
  OK(cuGraphMemsetNodeGetParams(n[0], &read_fill));
  OK(cuGraphMemcpyNodeGetParams(n[1], &read_copy));
  OK(cuGraphHostNodeGetParams(n[3], &read_call));
  EXPECT(read_fill.value == 7 && read_copy.srcXInBytes == 8 && read_call.fn == triple);
  EXPECT(digits_of_graph(graph) == 211);
  INVALID(cuGraphHostNodeGetParams(n[0], &read_call));
  across.WidthInBytes = 1000, fill.elementSize = 3;
  INVALID(cuGraphAddMemcpyNode(&n[6], graph, NULL, 0, &across, context));
  INVALID(cuGraphAddMemsetNode(&n[6], graph, NULL, 0, &fill, context));
  INVALID(cuGraphAddHostNode(&n[6], graph, NULL, 0, NULL));
  return true;
}

static bool children_and_clones_are_copies(void) {
  EXPECT(set_up());
  CUgraph inner, held, clone;
  CUgraphNode first, child, last, original, twin;
  OK(cuGraphCreate(&inner, 0));
  OK(add_mix(&original, inner, NULL, 2));
  OK(add_mix(&first, graph, NULL, 1));
  OK(cuGraphAddChildGraphNode(&child, graph, &first, 1, inner));
  OK(add_mix(&last, graph, &child, 3));
  OK(cuGraphKernelNodeSetParams(original, mixing(words, 7)));
  OK(cuGraphClone(&clone, graph));
  OK(cuGraphInstantiate(&replay, graph, 0));
  OK(cuGraphChildGraphNodeGetGraph(child, &held));
  INVALID(cuGraphDestroy(held));
  OK(add_mix(&twin, held, NULL, 5));
  EXPECT(digits_of(replay) == 123 && digits_of_graph(graph) == 1253);
  OK(cuGraphExecChildGraphNodeSetParams(replay, child, inner));
  INVALID(cuGraphExecChildGraphNodeSetParams(replay, child, held));
  EXPECT(digits_of(replay) == 173);
  OK(cuGraphNodeFindInClone(&twin, last, clone));
  INVALID(cuGraphNodeFindInClone(&twin, original, clone));
  INVALID(cuGraphExecKernelNodeSetParams(replay, twin, mixing(words, 9)));

  CUgraphNodeParams any = {.type = CU_GRAPH_NODE_TYPE_KERNEL};
  memcpy(&any.kernel, mixing(words, 9), sizeof any.kernel);
  OK(cuGraphNodeSetParams(twin, &any));
  OK(cuGraphExecNodeSetParams(replay, first, &any));
  EXPECT(digits_of_graph(clone) == 129 && digits_of(replay) == 973);
  OK(cuGraphNodeGetParams(child, &any));
  EXPECT(any.type == CU_GRAPH_NODE_TYPE_GRAPH && any.graph.graph == held);
  any.graph = (CUDA_CHILD_GRAPH_NODE_PARAMS){graph, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE};
  INVALID(cuGraphAddNode(&twin, held, NULL, NULL, 0, &any));
  any.graph.graph = inner;
  OK(cuGraphAddNode(&twin, clone, &twin, NULL, 1, &any));
  INVALID(cuGraphDestroy(inner));
  EXPECT(digits_of_graph(clone) == 1297);

  char path[] = "/tmp/telewarp-dot-XXXXXX", text[4096] = "";
  int file = mkstemp(path);
  OK(cuGraphDebugDotPrint(graph, path, CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE));
  EXPECT(read(file, text, sizeof text - 1) > 0 && !unlink(path) && !close(file));
  EXPECT(strstr(text, "digraph") && strstr(text, "mix") && strstr(text, " -> "));
  GIVES(CUDA_ERROR_OPERATING_SYSTEM, cuGraphDebugDotPrint(graph, "/", 0));
  OK(cuGraphDestroy(graph));
  EXPECT(node_count(held) == 0xBAD);
  return true;
}

static bool events_and_words_order_other_streams(void) {
  EXPECT(set_up());
  CUevent before, after, spare, read;
  CUstream other;
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&before, 0));
  OK(cuEventCreate(&after, 0));
  OK(cuEventCreate(&spare, 0));
  CUgraphNode wait, kernel, write, record;
  CUstreamBatchMemOpParams operation = {
      .writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, words + 8, {5}, 0, 0}};
  CUDA_BATCH_MEM_OP_NODE_PARAMS batch = {context, 1, &operation, 0}, read_batch;
  OK(cuGraphAddEventWaitNode(&wait, graph, NULL, 0, before));
  OK(add_mix(&kernel, graph, &wait, 2));
  OK(cuGraphAddBatchMemOpNode(&write, graph, &kernel, 1, &batch));
  OK(cuGraphAddEventRecordNode(&record, graph, &write, 1, after));
  OK(cuGraphEventWaitNodeSetEvent(wait, spare));
  OK(cuGraphEventRecordNodeSetEvent(record, spare));
  OK(cuGraphEventWaitNodeGetEvent(wait, &read));
  EXPECT(read == spare);
  OK(cuGraphEventRecordNodeGetEvent(record, &read));
  EXPECT(read == spare);
  INVALID(cuGraphEventRecordNodeGetEvent(wait, &read));
  operation.writeValue.value = 6;
  OK(cuGraphBatchMemOpNodeSetParams(write, &batch));
  OK(cuGraphBatchMemOpNodeGetParams(write, &read_batch));
  EXPECT(read_batch.count == 1 && read_batch.paramArray->writeValue.value == 6);
  OK(cuGraphInstantiate(&replay, graph, 0));
  operation.writeValue.value = 7;
  OK(cuGraphExecBatchMemOpNodeSetParams(replay, write, &batch));
  OK(cuGraphExecEventWaitNodeSetEvent(replay, wait, before));
  OK(cuGraphExecEventRecordNodeSetEvent(replay, record, after));

  CUstream opener;
  OK(cuStreamCreate(&opener, CU_STREAM_NON_BLOCKING));
  OK(cuStreamWaitValue32(other, words + 4, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(launch_add(mix, words, 1, other));
  OK(cuEventRecord(before, other));
  OK(cuGraphLaunch(replay, stream));
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(after));
  OK(cuStreamWriteValue32(opener, words + 4, 1, 0));
  OK(cuEventSynchronize(after));
  EXPECT(word_at(words) == 12 && word_at(words + 8) == 7);
  return true;
}

static cuuint64_t graph_bytes(CUgraphMem_attribute attribute) {
  cuuint64_t bytes;
  return cuDeviceGetGraphMemAttribute(0, attribute, &bytes) ? 0xBAD : bytes;
}

static bool allocations_keep_their_addresses(void) {
  EXPECT(set_up());
  CUgraphNode n[5];
  CUDA_MEM_ALLOC_NODE_PARAMS first = {.bytesize = 4096}, second, read;
  first.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  first.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  second = first;
  OK(cuGraphAddMemAllocNode(&n[0], graph, NULL, 0, &first));
  OK(cuGraphAddMemFreeNode(&n[1], graph, &n[0], 1, first.dptr));
  INVALID(cuGraphAddMemFreeNode(&n[2], graph, &n[1], 1, first.dptr));
  INVALID(cuGraphAddMemFreeNode(&n[2], graph, &n[1], 1, words));
  OK(cuGraphAddMemAllocNode(&n[2], graph, &n[1], 1, &second));
  EXPECT(second.dptr == first.dptr && graph_bytes(CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT) == 4096);
  CUDA_MEMSET_NODE_PARAMS fill = {second.dptr, 0, 9, 4, 1024, 1};
  OK(cuGraphAddMemsetNode(&n[3], graph, &n[2], 1, &fill, context));
  CUdeviceptr freed;
  OK(cuGraphMemAllocNodeGetParams(n[2], &read));
  OK(cuGraphMemFreeNodeGetParams(n[1], &freed));
  EXPECT(read.dptr == freed && read.bytesize == 4096);
  CUgraph other;
  CUgraphExec again, freeing;
  INVALID(cuGraphDestroyNode(n[3]));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuGraphClone(&other, graph));
  OK(cuGraphInstantiate(&replay, graph, 0));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuGraphInstantiate(&again, graph, 0));

  INVALID(cuMemFree(second.dptr));
  OK(cuGraphLaunch(replay, stream));
  EXPECT(word_at(second.dptr + 4092) == 9);
  INVALID(cuGraphLaunch(replay, stream));
  OK(cuMemFree(second.dptr));
  OK(cuGraphLaunch(replay, stream));
  OK(cuGraphCreate(&other, 0));
  OK(cuGraphAddMemFreeNode(&n[4], other, NULL, 0, second.dptr));
  OK(cuGraphInstantiate(&freeing, other, 0));
  OK(cuGraphLaunch(freeing, stream));
  INVALID(cuGraphLaunch(freeing, stream));
  OK(cuGraphExecDestroy(replay));
  OK(cuGraphInstantiate(&replay, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  OK(cuGraphLaunch(replay, stream));
  OK(cuGraphLaunch(replay, stream));
  EXPECT(!cuGraphExecDestroy(replay) && !cuGraphExecDestroy(freeing));
  EXPECT(!cuGraphDestroy(graph) && !cuGraphDestroy(other));
  EXPECT(word_at(second.dptr) == 9);
  OK(cuMemFree(second.dptr));

  cuuint64_t zero = 0;
  OK(cuDeviceGraphMemTrim(0));
  GIVES(CUDA_ERROR_INVALID_DEVICE, cuDeviceGraphMemTrim(99));
  EXPECT(graph_bytes(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT) == 0);
  OK(cuDeviceSetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &zero));
  INVALID(cuDeviceSetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &zero));
  EXPECT(graph_bytes(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) == 0);
  EXPECT(graph_bytes(CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) == 4096);
  return true;
}

static atomic_int destroyed;
static void count_destruction(void *by) { destroyed += (int)(size_t)by; }

static bool user_objects_outlive_their_launches(void) {
  EXPECT(set_up());
  CUuserObject object;
  CUgraphNode node;
  CUstream opener;
  OK(cuStreamCreate(&opener, CU_STREAM_NON_BLOCKING));
  INVALID(cuUserObjectCreate(&object, (void *)1, count_destruction, 1, 0));
  OK(cuUserObjectCreate(&object, (void *)1, count_destruction, 1, 1));
  OK(cuUserObjectRetain(object, 2));
  OK(cuGraphRetainUserObject(graph, object, 2, CU_GRAPH_USER_OBJECT_MOVE));
  INVALID(cuUserObjectRelease(object, 2));
  OK(cuUserObjectRelease(object, 1));
  OK(add_mix(&node, graph, NULL, 1));
  OK(cuGraphInstantiate(&replay, graph, 0));
  INVALID(cuGraphReleaseUserObject(graph, object, 3));
  OK(cuGraphReleaseUserObject(graph, object, 2));
  OK(cuStreamWaitValue32(stream, words + 4, 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(cuGraphLaunch(replay, stream));
  OK(cuGraphExecDestroy(replay));
  // A host function runs after any destructor that is due.
  OK(cuLaunchHostFunc(opener, count_destruction, NULL));
  OK(cuStreamSynchronize(opener));
  EXPECT(destroyed == 0);
  OK(cuStreamWriteValue32(opener, words + 4, 1, 0));
  for (int tries = 0; !destroyed && tries < 10000; tries++) usleep(1000);
  EXPECT(destroyed == 1);
  INVALID(cuUserObjectRetain(object, 1));
  return true;
}

static CUresult add_conditional(CUgraph **bodies, CUgraph to, CUgraphConditionalHandle handle,
                                CUgraphConditionalNodeType type, unsigned size) {
  CUgraphNode node;
  CUgraphNodeParams it = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  it.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){handle, type, size, NULL, context};
  CUresult result = cuGraphAddNode(&node, to, NULL, NULL, 0, &it);
  *bodies = it.conditional.phGraph_out;
  return result;
}

static bool conditions_choose_bodies(void) {
  EXPECT(set_up());
  CUgraphConditionalHandle outer, inner;
  CUgraph *cases, *arms;
  CUgraphNode node;
  OK(cuGraphConditionalHandleCreate(&outer, graph, context, 2, CU_GRAPH_COND_ASSIGN_DEFAULT));
  OK(cuGraphConditionalHandleCreate(&inner, graph, context, 0, CU_GRAPH_COND_ASSIGN_DEFAULT));
  INVALID(cuGraphConditionalHandleCreate(&inner, graph, context, 0, 2));
  INVALID(add_conditional(&cases, graph, outer, CU_GRAPH_COND_TYPE_WHILE, 2));
  OK(add_conditional(&cases, graph, outer, CU_GRAPH_COND_TYPE_SWITCH, 3));
  INVALID(add_conditional(&arms, graph, outer, CU_GRAPH_COND_TYPE_IF, 1));
  CUDA_GRAPH_INSTANTIATE_PARAMS how = {0};
  INVALID(cuGraphInstantiateWithParams(&replay, graph, &how));
  EXPECT(how.result_out == CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED);
  for (unsigned i = 0; i < 3; i++) OK(add_mix(&node, cases[i], NULL, i + 1));
  OK(add_conditional(&arms, cases[2], inner, CU_GRAPH_COND_TYPE_IF, 2));
  for (unsigned i = 0; i < 2; i++) OK(add_mix(&node, arms[i], NULL, i + 4));
  OK(cuGraphInstantiate(&replay, graph, 0));
  EXPECT(digits_of(replay) == 35);
  OK(cuGraphExecKernelNodeSetParams(replay, node, mixing(words, 6)));
  EXPECT(digits_of(replay) == 36);
  OK(cuGraphExecDestroy(replay));
  OK(cuGraphAddHostNode(&node, arms[0], NULL, 0, &(CUDA_HOST_NODE_PARAMS){increment, NULL}));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuGraphInstantiateWithParams(&replay, graph, &how));
  EXPECT(how.hErrNode_out == node);
  return true;
}

static bool a_graph_spans_devices(void) {
  CUcontext second;
  CUmodule module;
  CUgraphNode n[3];
  EXPECT(set_up());
  OK(add_mix(&n[0], graph, NULL, 1));
  OK(add_mix(&n[2], graph, NULL, 3));
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuCtxEnablePeerAccess(context, 0));
  OK(cuModuleLoadData(&module, MIX));
  OK(cuModuleGetFunction(&mix, module, "mix"));
  OK(cuCtxPopCurrent(NULL));
  OK(add_mix(&n[1], graph, &n[0], 2));
  OK(cuGraphAddDependencies(graph, &n[1], &n[2], NULL, 1));
  OK(cuGraphInstantiate(&replay, graph, 0));
  EXPECT(digits_of(replay) == 123);
  OK(cuCtxDestroy(second));
  GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuGraphLaunch(replay, stream));
  OK(cuGraphExecDestroy(replay));
  OK(cuCtxSynchronize());
  return true;
}

MAIN(CASE(edges_decide_the_order), CASE(kernel_nodes_change),
     CASE(copies_fills_and_host_functions_take_turns), CASE(children_and_clones_are_copies),
     CASE(events_and_words_order_other_streams), CASE(allocations_keep_their_addresses),
     CASE(user_objects_outlive_their_launches), CASE(conditions_choose_bodies),
     CASE(a_graph_spans_devices))
