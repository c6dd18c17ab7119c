// A group takes one query's row, which is in the workspace.

// Turns q k' into weights, in place.
KERNEL attention_weights(GLOBAL float* memory, struct Scores s, struct Walk mask, float scale) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, s.rows) {
    GLOBAL float* line = memory + s.weights + row * s.keys;
    float largest = -INFINITY;
    FOR_EACH_IN_GROUP (t, s.keys) {
      const float added = s.masked ? memory[offset_of(mask, row * s.keys + t)] : 0.0f;
      line[t] = s.causal && t > row % s.queries ? -INFINITY : line[t] * scale + added;
      largest = fmax(largest, line[t]);
    }
    // A finite shift leaves a row that sees no key with zeros, and not with NaN.
    largest = fmax(group_max(scratch, largest), -3.40282347e38f);
    float total = 0.0f;
    FOR_EACH_IN_GROUP (t, s.keys) {
      line[t] = exp(line[t] - largest);
      total += line[t];
    }
    total = group_sum(scratch, total);
    FOR_EACH_IN_GROUP (t, s.keys) {
      line[t] = total == 0.0f ? 0.0f : line[t] / total;
    }
  }
}

// Turns the weights' gradients into those of q k', in place.
KERNEL attention_score_grads(GLOBAL float* memory, struct Scores s, float scale) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, s.rows) {
    GLOBAL const float* weights = memory + s.weights + row * s.keys;
    GLOBAL float* gradients = memory + s.gradients + row * s.keys;
    float mean = 0.0f;
    FOR_EACH_IN_GROUP (t, s.keys) {
      mean += weights[t] * gradients[t];
    }
    mean = group_sum(scratch, mean);
    FOR_EACH_IN_GROUP (t, s.keys) {
      gradients[t] = weights[t] * (gradients[t] - mean) * scale;
    }
  }
}
