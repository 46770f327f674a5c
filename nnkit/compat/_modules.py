"""The tree of Chainer 7.8.1's modules, and the public names that each one defines."""

import re

# Printed by tests/compat/record_modules.py. Each space before "module:" is one level of depth.
_TREE = """
_backend: Device
_backprop: backward
_backprop_utils: GradTable backprop_step
_environment_check: check
_runtime_info: print_runtime_info
_version:
backend: copyto get_array_module get_device get_device_from_array using_device
backends:
 _chainerx: ChainerxDevice from_chx to_chx
 _cpu: CpuDevice
 cuda: Device DummyDevice DummyDeviceType Event GpuDevice Stream check_cuda_available clear_memo
     copy elementwise fuse get_array_module get_cudnn_dropout_states get_cudnn_dropout_states_core
     get_device get_device_from_array get_device_from_id get_max_workspace_size memoize ndarray raw
     reduce set_max_workspace_size should_use_cudnn should_use_cudnn_tensor_core to_cpu to_gpu
 intel64: Intel64Device check_ideep_available inputs_all_ready is_ideep_available mdarray
     should_use_ideep
computational_graph: ComputationalGraph DotNode build_computational_graph
configuration: GlobalConfig LocalConfig config global_config using_config
cuda: Device DummyDevice DummyDeviceType Event GpuDevice Stream check_cuda_available clear_memo copy
    elementwise fuse get_array_module get_cudnn_dropout_states get_cudnn_dropout_states_core
    get_device get_device_from_array get_device_from_id get_max_workspace_size memoize ndarray raw
    reduce set_max_workspace_size should_use_cudnn should_use_cudnn_tensor_core to_cpu to_gpu
dataset:
 convert: ConcatWithAsyncTransfer Converter Conveyor concat_examples concat_examples_func converter
     to_device
 dataset_mixin: DatasetMixin
 download: cache_or_load_file cached_download get_dataset_directory get_dataset_root
     set_dataset_root
 iterator: Iterator
 tabular:
  _asmode:
  _concat:
  _join:
  _slice:
  _transform:
  _with_converter:
  delegate_dataset: DelegateDataset
  from_data: from_data
  tabular_dataset: TabularDataset
datasets:
 _mnist_helper: make_npz preprocess_mnist
 cifar: get_cifar10 get_cifar100
 concatenated_dataset: ConcatenatedDataset
 dict_dataset: DictDataset
 fashion_mnist: get_fashion_mnist get_fashion_mnist_labels
 image_dataset: ImageDataset LabeledImageDataset LabeledZippedImageDataset MultiZippedImageDataset
     ZippedImageDataset
 kuzushiji_mnist: get_kuzushiji_mnist get_kuzushiji_mnist_labels
 mnist: get_mnist
 pickle_dataset: PickleDataset PickleDatasetWriter open_pickle_dataset open_pickle_dataset_writer
 ptb: get_ptb_words get_ptb_words_vocabulary
 sub_dataset: SubDataset get_cross_validation_datasets get_cross_validation_datasets_random
     split_dataset split_dataset_n split_dataset_n_random split_dataset_random
 svhn: get_svhn
 text_dataset: TextDataset
 transform_dataset: TransformDataset
 tuple_dataset: TupleDataset
device_resident: DeviceResident DeviceResidentsVisitor
distribution: Distribution cross_entropy kl_divergence register_kl
distributions:
 bernoulli: Bernoulli BernoulliLogProb
 beta: Beta
 categorical: Categorical
 cauchy: Cauchy
 chisquare: Chisquare
 dirichlet: Dirichlet
 exponential: Exponential
 gamma: Gamma
 geometric: Geometric
 gumbel: Gumbel
 independent: Independent
 laplace: Laplace LaplaceCDF LaplaceICDF
 log_normal: LogNormal
 multivariate_normal: MultivariateNormal TriangularInv
 normal: Normal
 one_hot_categorical: OneHotCategorical
 pareto: Pareto
 poisson: Poisson
 uniform: Uniform
 utils: ModifiedXLogX
exporters:
 caffe: export
function: Function FunctionAdapter force_backprop_mode no_backprop_mode
function_hook: FunctionHook
function_hooks:
 cuda_profile: CUDAProfileHook
 cupy_memory_profile: CupyMemoryCumulativeHook CupyMemoryProfileHook
 debug_print: PrintHook
 timer: TimerHook
function_node: FunctionNode grad
functions:
 activation:
  clipped_relu: ClippedReLU ClippedReLUGrad2 ClippedReLUGrad3 clipped_relu relu6
  crelu: CReLU crelu
  elu: ELU ELUGrad elu
  hard_sigmoid: HardSigmoid HardSigmoidGrad hard_sigmoid
  leaky_relu: LeakyReLU leaky_relu
  log_softmax: LogSoftmax LogSoftmaxGrad log_softmax logsumexp
  maxout: maxout
  prelu: PReLUFunction PReLUFunctionGrad prelu
  relu: ReLU ReLUGrad2 ReLUGradCudnn relu
  rrelu: RReLU rrelu
  selu: selu
  sigmoid: Sigmoid SigmoidGrad sigmoid
  softmax: Softmax softmax
  softplus: Softplus SoftplusGrad softplus
  swish: Swish SwishGrad swish
  tanh: Tanh TanhGrad tanh
 array:
  as_strided: AsStrided AsStridedGrad TensorGeometry as_strided
  broadcast: Broadcast BroadcastTo broadcast broadcast_to
  cast: Cast cast
  concat: Concat concat
  copy: Copy copy
  depth2space: Depth2Space depth2space
  diagonal: Diagonal DiagonalGrad diagonal
  dstack: Dstack dstack
  expand_dims: ExpandDims expand_dims
  flatten: flatten
  flip: Flip flip
  fliplr: FlipLR fliplr
  flipud: FlipUD flipud
  get_item: GetItem GetItemGrad get_item install_variable_get_item
  hstack: Hstack hstack
  im2col: Im2Col Im2ColGrad im2col
  moveaxis: Moveaxis moveaxis
  pad: Pad pad
  pad_sequence: PadSequence pad_sequence
  permutate: Permutate permutate
  repeat: Repeat RepeatGrad repeat
  reshape: Reshape reshape
  resize_images: ResizeImages ResizeImagesGrad compute_indices_and_weights interpolate_bilinear_cpu
      interpolate_bilinear_gpu interpolate_grad_bilinear_cpu interpolate_grad_bilinear_gpu
      resize_images
  rollaxis: Rollaxis rollaxis
  scatter_add: ScatterAdd scatter_add
  select_item: Assign SelectItem select_item
  separate: Separate separate
  space2depth: Space2Depth space2depth
  spatial_transformer_grid: SpatialTransformerGrid spatial_transformer_grid
  spatial_transformer_sampler: SpatialTransformerSampler spatial_transformer_sampler
  split_axis: SplitAxis split_axis
  squeeze: Squeeze argone squeeze
  stack: Stack stack
  swapaxes: Swapaxes swapaxes
  tile: Tile tile
  transpose: Transpose transpose
  transpose_sequence: TransposeSequence transpose_sequence
  vstack: Vstack vstack
  where: Where where
 connection:
  bilinear: BilinearFunction BilinearFunctionGrad bilinear
  convolution_2d: Convolution2DFunction Convolution2DGradW convolution_2d
  convolution_nd: ConvolutionND ConvolutionNDGradW convolution_1d convolution_3d convolution_nd
  deconvolution_2d: Deconvolution2DFunction deconvolution_2d
  deconvolution_nd: DeconvolutionND deconvolution_1d deconvolution_3d deconvolution_nd
  deformable_convolution_2d_sampler: deformable_convolution_2d_sampler
  depthwise_convolution_2d: depthwise_convolution_2d
  dilated_convolution_2d: dilated_convolution_2d
  embed_id: EmbedIDFunction EmbedIDGrad embed_id
  linear: LinearFunction LinearGradData LinearGradWeight linear
  local_convolution_2d: LocalConvolution2DFunction local_convolution_2d
  shift: Shift shift
 evaluation:
  accuracy: Accuracy accuracy
  binary_accuracy: BinaryAccuracy binary_accuracy
  classification_summary: ClassificationSummary classification_summary f1_score fbeta_score
      precision recall
  r2_score: R2_score r2_score
 loss:
  absolute_error: AbsoluteError absolute_error
  black_out: black_out
  contrastive: Contrastive contrastive
  crf1d: argmax_crf1d crf1d
  cross_covariance: CrossCovariance cross_covariance
  ctc: ConnectionistTemporalClassification connectionist_temporal_classification
  decov: DeCov decov
  discriminative_loss: DiscriminativeMarginBasedClusteringLoss
      discriminative_margin_based_clustering_loss
  hinge: Hinge hinge
  huber_loss: HuberLoss huber_loss
  mean_absolute_error: MeanAbsoluteError mean_absolute_error
  mean_squared_error: MeanSquaredError mean_squared_error
  negative_sampling: NegativeSamplingFunction NegativeSamplingFunctionGrad negative_sampling
  sigmoid_cross_entropy: SigmoidCrossEntropy SigmoidCrossEntropyGrad sigmoid_cross_entropy
  softmax_cross_entropy: SoftmaxCrossEntropy softmax_cross_entropy
  squared_error: SquaredError squared_difference squared_error
  triplet: Triplet triplet
  vae: bernoulli_nll gaussian_kl_divergence gaussian_nll
 math:
  arctanh: Arctanh arctanh
  average: Mean average
  basic_math: Absolute AbsoluteGrad Add AddConstant Div DivFromConstant DivFromConstantGrad DivGrad
      Mul MulConstant MultiAdd Neg PowConstVar PowConstVarGrad PowVarConst PowVarConstGrad PowVarVar
      PowVarVarGrad Sub SubFromConstant absolute add div floordiv install_variable_arithmetics
      matmul mul neg pow rdiv rfloordiv rmatmul rpow rsub sub
  batch_l2_norm_squared: BatchL2NormSquared BatchL2NormSquaredGrad batch_l2_norm_squared
  bias: bias
  ceil: ceil
  cholesky: Cholesky cholesky
  clip: Clip ClipGrad clip
  cumprod: Cumprod Cumprodsum cumprod
  cumsum: Cumsum cumsum
  det: BatchDet batch_det det
  digamma: DiGamma digamma
  einsum: DiagEinSum EinSum einsum
  erf: Erf erf
  erfc: Erfc erfc
  erfcinv: ErfcInv erfcinv
  erfcx: Erfcx erfcx
  erfinv: ErfInv erfinv
  exponential: Exp Log Log10 Log2 exp log log10 log2
  exponential_m1: Expm1 expm1
  fft: FFT fft ifft
  fix: fix
  floor: floor
  fmod: Fmod fmod
  hyperbolic: Cosh Sinh cosh sinh
  identity: Identity identity
  inv: BatchInv Inv batch_inv inv
  lgamma: LGamma lgamma
  linear_interpolate: LinearInterpolate LinearInterpolateGrad linear_interpolate
  log_ndtr: LogNdtr log_ndtr
  logarithm_1p: Log1p log1p
  logsumexp: LogSumExp logsumexp
  matmul: BatchMatMul BatchMatMulGrad MatMul batch_matmul matmul
  maximum: Maximum MaximumGrad maximum
  minimum: Minimum MinimumGrad minimum
  minmax: ArgMax ArgMin IndexSelectorBase Max Min SelectorBase argmax argmin max min
  ndtr: Ndtr ndtr
  ndtri: Ndtri ndtri
  polygamma: PolyGamma polygamma
  prod: Prod prod
  scale: scale
  sign: sign
  sparse_matmul: CooMatMul CooMatMulGradSP sparse_matmul
  sqrt: RsqrtGPU Sqrt rsqrt sqrt
  square: Square square
  sum: Sum SumTo sum sum_to
  tensordot: TensorDot tensordot
  trigonometric: Arccos ArccosGrad Arcsin ArcsinGrad Arctan Arctan2 Arctan2Grad ArctanGrad Cos
      CosGrad Sin SinGrad Tan arccos arcsin arctan arctan2 cos sin tan
  zeta: Zeta zeta
 noise:
  dropout: Dropout DropoutGrad DropoutGradCuDNN dropout
  gaussian: Gaussian gaussian
  gumbel_softmax: gumbel_softmax
  simplified_dropconnect: SimplifiedDropconnect simplified_dropconnect
  zoneout: Zoneout zoneout
 normalization:
  batch_normalization: BatchNormalization BatchNormalizationGrad FixedBatchNormalization
      FixedBatchNormalizationGrad GeneralBatchNormalizationImpl batch_normalization
      fixed_batch_normalization
  batch_renormalization: BatchRenormalizationFunction batch_renormalization
      fixed_batch_renormalization
  decorrelated_batch_normalization: DecorrelatedBatchNormalization
      DecorrelatedBatchNormalizationGrad FixedDecorrelatedBatchNormalization
      FixedDecorrelatedBatchNormalizationGrad decorrelated_batch_normalization
      fixed_decorrelated_batch_normalization
  group_normalization: GroupNormalization group_normalization
  l2_normalization: NormalizeL2 normalize
  layer_normalization: LayerNormalization layer_normalization
  local_response_normalization: LocalResponseNormalization LocalResponseNormalizationGrad
      local_response_normalization
 pooling:
  average_pooling_2d: AveragePooling2D AveragePooling2DGrad average_pooling_2d
  average_pooling_nd: AveragePoolingND AveragePoolingNDGrad average_pooling_1d average_pooling_3d
      average_pooling_nd
  average_pooling_nd_kernel: AveragePoolingNDKernelBackward AveragePoolingNDKernelForward
  max_pooling_nd: MaxPoolingND MaxPoolingNDGrad MaxPoolingNDWithIndexes max_pooling_1d
      max_pooling_2d max_pooling_3d max_pooling_nd
  max_pooling_nd_kernel: MaxPoolingNDKernelBackward MaxPoolingNDKernelForward
      MaxPoolingNDKernelForwardWithIndexes MaxPoolingNDKernelForwardWithIndexes1
  pooling_2d: Pooling2D
  pooling_nd:
  pooling_nd_kernel: PoolingNDKernelBackward PoolingNDKernelForward
  roi_average_align_2d: ROIAverageAlign2D roi_average_align_2d
  roi_average_pooling_2d: ROIAveragePooling2D roi_average_pooling_2d
  roi_max_align_2d: ROIMaxAlign2D roi_max_align_2d
  roi_max_pooling_2d: ROIMaxPooling2D roi_max_pooling_2d
  roi_pooling_2d: ROIPooling2D ROIPooling2DGrad roi_pooling_2d
  spatial_pyramid_pooling_2d: spatial_pyramid_pooling_2d
  unpooling_2d: Unpooling2D Unpooling2DGrad unpooling_2d
  unpooling_nd: UnpoolingND UnpoolingNDGrad unpooling_1d unpooling_3d unpooling_nd
  upsampling_2d: Upsampling2D Upsampling2DGrad upsampling_2d
 rnn:
  lstm: LSTM LSTMGrad lstm lstm_grad_grad
  n_step_gru: NStepBiGRU NStepGRU n_step_bigru n_step_gru n_step_gru_base
  n_step_lstm: NStepBiLSTM NStepLSTM n_step_bilstm n_step_lstm n_step_lstm_base
  n_step_rnn: BaseNStepRNN CudnnRNNWeightConcat NStepBiRNNReLU NStepBiRNNTanh NStepRNNReLU
      NStepRNNTanh cudnn_rnn_weight_concat n_step_birnn n_step_rnn n_step_rnn_base n_step_rnn_impl
  slstm: SLSTM SLSTMGrad slstm slstm_grad_grad
  tree_lstm: TreeLSTM tree_lstm
 theano:
  theano_function: TheanoFunction theano_function
 util:
  forget: Forget forget
gradient_check: NondifferentiableError assert_allclose check_backward check_double_backward
    numerical_grad
graph_optimizations:
 static_graph: ArrayInfo ScheduleInfo ScheduleManager StaticScheduleFunction static_graph
 static_graph_utilities: static_code static_forward_optimizations
initializer: Initializer get_fans
initializers: generate_array
 constant: Constant Identity NaN One Zero
 normal: GlorotNormal HeNormal LeCunNormal Normal
 orthogonal: Orthogonal
 sampling: DownsamplingConvFilter UpsamplingDeconvFilter
 uniform: GlorotUniform HeUniform LeCunUniform Uniform
iterators:
 _statemachine: IteratorState iterator_statemachine
 dali_iterator: DaliIterator
 multiprocess_iterator: MultiprocessIterator
 multithread_iterator: MultithreadIterator
 order_samplers: OrderSampler ShuffleOrderSampler
 serial_iterator: SerialIterator
link: Chain ChainList Link
link_hook: LinkHook
link_hooks:
 spectral_normalization: SpectralNormalization calculate_max_singular_value l2normalize
     update_approximate_vectors
 timer: TimerHook
 weight_standardization: WeightStandardization
links:
 activation:
  maxout: Maxout
  prelu: PReLU
  simplified_dropconnect: SimplifiedDropconnect
  swish: Swish
 caffe:
  caffe_function: CaffeFunction
  protobuf3:
   caffe_pb2:
 connection:
  bias: Bias
  bilinear: Bilinear
  convolution_2d: Convolution2D
  convolution_nd: Convolution1D Convolution3D ConvolutionND
  deconvolution_2d: Deconvolution2D
  deconvolution_nd: Deconvolution1D Deconvolution3D DeconvolutionND
  deformable_convolution_2d: DeformableConvolution2D DeformableConvolution2DSampler
  depthwise_convolution_2d: DepthwiseConvolution2D
  dilated_convolution_2d: DilatedConvolution2D
  embed_id: EmbedID
  highway: Highway
  inception: Inception
  inceptionbn: InceptionBN
  linear: Linear
  local_convolution_2d: LocalConvolution2D
  mlp_convolution_2d: MLPConvolution2D
  parameter: Parameter
  scale: Scale
 loss:
  black_out: BlackOut
  crf1d: CRF1d
  hierarchical_softmax: BinaryHierarchicalSoftmax BinaryHierarchicalSoftmaxFunction TreeParser
  negative_sampling: NegativeSampling
 model:
  classifier: Classifier
  vision:
   googlenet: GoogLeNet prepare
   resnet: BottleneckA BottleneckB BuildingBlock ResNet101Layers ResNet152Layers ResNet50Layers
       ResNetLayers prepare
   vgg: VGG16Layers VGG19Layers VGGLayers prepare
 normalization:
  batch_normalization: BatchNormalization
  batch_renormalization: BatchRenormalization
  decorrelated_batch_normalization: DecorrelatedBatchNormalization fix_avg_mean fix_avg_projection
  group_normalization: GroupNormalization
  layer_normalization: LayerNormalization
 rnn:
  gru: GRU GRUBase StatefulGRU StatelessGRU
  lstm: LSTM LSTMBase StatelessLSTM
  mgu: MGUBase StatefulMGU StatelessMGU
  n_step_gru: NStepBiGRU NStepGRU NStepGRUBase
  n_step_lstm: NStepBiLSTM NStepLSTM NStepLSTMBase
  n_step_rnn: NStepBiRNNReLU NStepBiRNNTanh NStepRNNBase NStepRNNReLU NStepRNNTanh
      argsort_list_descent permutate_list
  peephole: StatefulPeepholeLSTM
  tree_lstm: ChildSumTreeLSTM NaryTreeLSTM
  zoneoutlstm: StatefulZoneoutLSTM
 theano:
  theano_function: TheanoFunction
memory_layouts: AsLayout get_raw_shape get_semantic_shape
optimizer: GradientClipping GradientHardClipping GradientMethod GradientNoise Hyperparameter
    HyperparameterProxy Lasso Optimizer UpdateRule WeightDecay make_deprecation_message
optimizer_hooks:
 gradient_clipping: GradientClipping
 gradient_hard_clipping: GradientHardClipping
 gradient_lars: GradientLARS
 gradient_noise: GradientNoise exponential_decay_noise
 lasso: Lasso
 weight_decay: WeightDecay
optimizers:
 ada_delta: AdaDelta AdaDeltaRule
 ada_grad: AdaGrad AdaGradRule
 adam: AMSBound AMSGrad AdaBound Adam AdamRule AdamW
 corrected_momentum_sgd: CorrectedMomentumSGD CorrectedMomentumSGDRule
 momentum_sgd: MomentumSGD MomentumSGDRule
 msvag: MSVAG MSVAGRule
 nesterov_ag: NesterovAG NesterovAGRule
 rmsprop: RMSprop RMSpropRule
 rmsprop_graves: RMSpropGraves RMSpropGravesRule
 sgd: SGD SGDRule
 smorms3: SMORMS3 SMORMS3Rule
reporter: DictSummary Reporter Summary get_current_reporter report report_scope
sequential: Sequential
serializer: AbstractSerializer Deserializer Serializer
serializers:
 hdf5: HDF5Deserializer HDF5Serializer load_hdf5 save_hdf5
 npz: DictionarySerializer NpzDeserializer load_npz save_npz serialize
testing: run_module
 _bundle: make_decorator
 array: assert_allclose
 attr: chainerx check_available cudnn get_error gpu ideep is_available multi_gpu slow
 backend: BackendConfig inject_backend_tests
 condition: QuietTestRunner repeat repeat_with_success_at_least retry
 distribution_test: distribution_unittest
 doctest_helper: skipif skipif_not_enough_cuda_devices skipif_requires_satisfied
 function_link: FunctionTestBase FunctionTestCase FunctionTestError InitializerArgument
     LinkInitializersTestCase LinkTestCase LinkTestError
 helper: assert_warns patch with_requires without_requires
 matrix: generate_matrix
 parameterized: from_pytest_parameterize parameterize parameterize_pytest product product_dict
 random: do_setup do_teardown fix_random generate_seed
 serializer: save_and_load save_and_load_hdf5 save_and_load_npz
 training: check_available get_error get_trainer_with_mock_updater is_available
 unary_math_function_test: check_available is_available unary_math_function_unittest
training:
 _updater: Updater
 extension: Extension make_extension
 extensions:
  _snapshot: snapshot snapshot_object
  computational_graph: DumpGraph is_graphviz_available is_return_code_zero
  evaluator: Evaluator
  exponential_shift: ExponentialShift
  fail_on_nonnumber: FailOnNonNumber
  inverse_shift: InverseShift
  linear_shift: LinearShift
  log_report: LogReport
  micro_average: MicroAverage
  multistep_shift: MultistepShift
  parameter_statistics: ParameterStatistics
  plot_report: PlotReport
  polynomial_shift: PolynomialShift
  print_report: PrintReport
  progress_bar: ProgressBar
  snapshot_writers: ProcessQueueWriter ProcessWriter QueueWriter SimpleWriter StandardWriter
      ThreadQueueWriter ThreadWriter Writer
  step_shift: StepShift
  util: ProgressBar
  value_observation: observe_lr observe_value
  variable_statistics_plot: Reservoir Statistician VariableStatisticsPlot
  variable_unchain: unchain_variables
  warmup_shift: WarmupShift
 trainer: Trainer
 trigger:
 triggers:
  early_stopping_trigger: EarlyStoppingTrigger
  interval_trigger: IntervalTrigger
  manual_schedule_trigger: ManualScheduleTrigger
  minmax_value_trigger: BestValueTrigger MaxValueTrigger MinValueTrigger
  once_trigger: OnceTrigger
  time_trigger: TimeTrigger
 updater:
 updaters:
  multiprocess_parallel_updater: MultiprocessParallelUpdater gather_grads gather_params
      scatter_grads scatter_params size_num_grads
  parallel_updater: ParallelUpdater
  standard_updater: StandardUpdater
 util: get_trigger
types: AbstractInitializer
utils: force_array force_type tempdir
 _collections:
 argument: assert_kwargs_empty check_unexpected_kwargs parse_kwargs
 array: as_mat as_vec empty_like size_of_shape sum_to
 cache: cached_property
 conv: col2im col2im_cpu col2im_gpu get_conv_outsize get_deconv_outsize im2col im2col_cpu im2col_gpu
 conv_nd: as_tuple col2im_nd col2im_nd_cpu col2im_nd_gpu im2col_nd im2col_nd_cpu im2col_nd_gpu
 conv_nd_kernel: Col2imNDKernel Im2colNDKernel Writer andexp map_ muladdexp mulexp succ_sublists
     vars
 error:
 experimental: experimental
 imgproc: oversample
 meta: enable_final final
 nondeterministic: nondeterministic
 precision:
 sparse: CooMatrix get_order to_coo
 type_check: Atom BinaryOperator BoolBinaryOperator Call Constant Expr GetAttr GetItem InvalidType
     LightMode LightTypeInfoTuple Testable TypeInfo TypeInfoTuple UnaryOperator Variable eval expect
     expect_broadcast_shapes get_function_check_context get_light_types get_types in_light_mode
     light_mode make_variable prod same_types
 walker_alias: WalkerAlias
variable: Parameter Variable VariableNode as_array as_variable variable_repr variable_str
warnings: PerformanceWarning
"""


def _parse(tree: str) -> dict[str, list[str]]:
    modules: dict[str, list[str]] = {"": []}
    parts: list[str] = []
    for indent, module, names in re.findall(r"^( *)(\w+):(.*(?:\n[^:\n]+$)*)", tree, re.MULTILINE):
        parts[len(indent) :] = [module]
        modules[".".join(parts)] = names.split()
    return modules


MODULES = _parse(_TREE)  # by path below ``chainer``

# Where earlier versions kept things.
MODULES |= {
    "function_set": ["FunctionSet"],
    "functions.pooling.max_pooling_2d": ["MaxPooling2D", "max_pooling_2d"],
    "functions.activation.lstm": MODULES["functions.rnn.lstm"],
    **{
        path.replace(".rnn.", ".connection."): names
        for path, names in MODULES.items()
        if path.startswith(("links.rnn.", "functions.rnn.n_step_"))
    },
}
