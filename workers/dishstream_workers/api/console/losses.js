// Describes what a candidate model has forgotten.

import { isolateText } from "./dom.js";
import { formatCount, formatName, formatPlural, formatSource } from "./format.js";
import { describeLabel } from "./labels.js";

const MAX_EXAMPLES = 3;

/** `value` and `source` are null if the loss is over the whole label. */
export const renderLoss = ({ label, value, source, lost, anchors, examples }) => [
  `${formatCount(lost)} of ${formatPlural(anchors, "anchor")} for `,
  isolateText(value === null ? formatName(label) : describeLabel(label, value)),
  source !== null && [" from ", isolateText(formatSource(source))],
  examples.length > 0 && [", such as ", isolateText(examples.slice(0, MAX_EXAMPLES).join(", "))],
];
