// Runs the SPICE jar's parser and scorer under Rhino, for spice.py.
//
// The jar's own main class needs the JavaScript engine that Java 15 removed. Its cache needs x86
// libraries, and reflection that Java 16 forbids. Its other classes run on any Java from 8.
//
// The argument is a JSON file with:
//   captions     The distinct captions.
//   parses       Each caption's tuples, or null if it must be parsed.
//   items        For each item, indices into `captions`: the hypothesis, then the references.
//   threadCount  The number of parser threads.
// It prints the JSON line {index, tuples} for each caption that it parses, then {scores}.

const spice = Packages.edu.anu.spice;
const nlp = Packages.edu.stanford.nlp.pipeline;
const BATCH_SIZE = 100; // Heuristic. Each batch is printed at once, for progress and caching.

const output = new java.io.PrintStream(java.lang.System.out, true, "UTF-8");
const request = JSON.parse(readFile(arguments[0], "UTF-8"));
const parser = new spice.SpiceParser(null, request.threadCount, true);

function makeAccessible(member) {
  member.setAccessible(true);
  return member;
}

function readField(object, name) {
  return makeAccessible(object.getClass().getDeclaredField(name)).get(object);
}

function parseCaptions(indices) {
  // SPICE also runs the "ner" annotator, but reads none of its output.
  const properties = new java.util.Properties();
  properties.setProperty("annotators", "tokenize,ssplit,parse,lemma");
  const pipeline = new nlp.StanfordCoreNLP(properties);
  const extractTuples = makeAccessible(
    parser.getClass().getDeclaredMethod("parseAnnotation", nlp.Annotation),
  );
  for (let start = 0; start < indices.length; start += BATCH_SIZE) {
    // Not `const`, which Rhino scopes to the function.
    let batch = indices.slice(start, start + BATCH_SIZE);
    let annotations = new java.util.ArrayList();
    batch.forEach((index) => annotations.add(new nlp.Annotation(request.captions[index])));
    pipeline.annotate(annotations, request.threadCount);
    batch.forEach((index, position) => {
      const tuples = readField(extractTuples.invoke(parser, annotations.get(position)), "tuples");
      request.parses[index] = tuples.toArray().map((tuple) => tuple.toArray().map(String));
      output.println(JSON.stringify({ index: index, tuples: request.parses[index] }));
    });
  }
}

function mergeTuples(indices) {
  const graph = new spice.SceneGraph(readField(parser, "synonyms"), true);
  indices.forEach((index) =>
    request.parses[index].forEach((tuple) => graph.addTuple(new java.util.ArrayList(tuple))),
  );
  return new spice.TupleSet(graph);
}

function scoreItem(item) {
  return new spice.Evaluation(mergeTuples(item.slice(0, 1)), mergeTuples(item.slice(1)), false, true).f;
}

const unparsedIndices = request.parses
  .map((_, index) => index)
  .filter((index) => request.parses[index] === null);
if (unparsedIndices.length) parseCaptions(unparsedIndices);
output.println(JSON.stringify({ scores: request.items.map(scoreItem) }));
