// Adds the item of each line of "key item" to a cluster, looks it up, and prints how that went.
import readline from "node:readline";

const { default: Redis } = await import(process.argv[3]);

async function main() {
  const cluster = new Redis.Cluster([{ host: "127.0.0.1", port: Number(process.argv[2]) }]);
  cluster.on("error", () => {});
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const words = line.split(" ");
    try {
      await cluster.call("BF.ADD", ...words);
      console.log((await cluster.call("BF.EXISTS", ...words)) ? "ok" : "denied");
    } catch (error) {
      console.log(String(error).replaceAll("\n", " "));
    }
  }
  cluster.disconnect();
}

main();
