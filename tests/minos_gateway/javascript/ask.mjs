import { choice, image, noul, score, TypeSafeClient } from "@typesafe-ai/sdk";

const png = new Uint8Array([0x89, 0x50, 0x4e, 0x47, 0x0d, 0x0a, 0x1a, 0x0a, 0, 0, 0, 0]);
const client = new TypeSafeClient();
const questions = {
  team: choice("Which team?", { billing: null, technical: null }),
  urgent: noul("Is this urgent?"),
  mood: score("How does the customer feel?", ["Annoyed", "Calm"]),
};
const state = { text: "I was charged twice.", receipt: image(png) };
const { answers } = await client.systemOne({ state, questions });
const listed = await client.models.list();
const refusal = await new TypeSafeClient({ apiKey: "wrong" })
  .systemOne({ state: "text", questions })
  .catch((error) => error.status);

const names = (listed.models ?? listed).map((model) => model.name);
console.log(JSON.stringify([answers.team.choice, answers.urgent.noul, answers.mood.score, names, refusal]));
